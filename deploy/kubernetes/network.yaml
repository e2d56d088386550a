# The inbox authenticates its callers. Metrics do not, so only the namespace `monitoring` reaches them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: counterfoil
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: counterfoil}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
