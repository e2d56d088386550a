apiVersion: 1
providers:
  - name: counterfoil
    type: file
    options:
      path: /dashboards
