# A native sidecar (Kubernetes 1.29 or later) starts before the main container and stops after it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-deployment
spec:
  template:
    spec:
      initContainers:
        - name: opa
          image: counterfoil
          restartPolicy: Always
          command:
            - opa
            - run
            - --server
            - --addr=127.0.0.1:8181
            - --diagnostic-addr=0.0.0.0:8282
            - --authentication=token
            - --authorization=basic
            - --skip-version-check
            - --log-level=error
            - --bundle
            - /policy/bundle.tar.gz
            - /policy/access
          env:
            - name: COUNTERFOIL_OPA_TOKEN
              valueFrom:
                secretKeyRef: {name: counterfoil, key: COUNTERFOIL_OPA_TOKEN}
          startupProbe:
            httpGet: {path: /health, port: 8282}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: 8282}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
