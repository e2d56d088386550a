apiVersion: batch/v1
kind: Job
metadata:
  name: counterfoil-migrate
spec:
  backoffLimit: 4
  ttlSecondsAfterFinished: 60 # a Job cannot be changed, so it must be gone before the next release
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: migrate
          image: counterfoil
          command: [counterfoil, migrate]
          envFrom:
            - configMapRef: {name: counterfoil}
            - secretRef: {name: counterfoil}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
