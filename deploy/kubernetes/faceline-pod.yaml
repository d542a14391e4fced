# What the API's and the workers' pods have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: faceline
          image: faceline
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: FACELINE_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: secrets, key: FACELINE_REDIS_PASSWORD}
            - name: FACELINE_REDIS_URL
              value: redis://:$(FACELINE_REDIS_PASSWORD)@redis:6379/0
            - name: FACELINE_S3_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: secrets, key: FACELINE_S3_ACCESS_KEY}
            - name: FACELINE_S3_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: secrets, key: FACELINE_S3_SECRET_KEY}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/faceline}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
