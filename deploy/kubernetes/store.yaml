apiVersion: v1
kind: Service
metadata:
  name: store
spec:
  selector: {app: store}
  ports:
    - port: 9000
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  serviceName: store
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: store
          image: pgsty/silo:RELEASE.2026-08-06T00-00-00Z  # A maintained fork of MinIO.
          args: [server, --quiet, --address, "0.0.0.0:9000", /data]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: MINIO_ROOT_USER
              valueFrom:
                secretKeyRef: {name: secrets, key: FACELINE_S3_ACCESS_KEY}
            - name: MINIO_ROOT_PASSWORD
              valueFrom:
                secretKeyRef: {name: secrets, key: FACELINE_S3_SECRET_KEY}
            - {name: MINIO_FS_OSYNC, value: "on"}  # A write is on disk before it is acknowledged.
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            # Until then, erased objects stay in the trash.
            - {name: MINIO_API_DELETE_CLEANUP_INTERVAL, value: 2s}
            - {name: MINIO_NOTIFY_REDIS_ENABLE_FACELINE, value: "on"}
            - {name: MINIO_NOTIFY_REDIS_ADDRESS_FACELINE, value: "redis:6379"}
            - name: MINIO_NOTIFY_REDIS_PASSWORD_FACELINE
              valueFrom:
                secretKeyRef: {name: secrets, key: FACELINE_REDIS_PASSWORD}
            - {name: MINIO_NOTIFY_REDIS_KEY_FACELINE, value: "faceline:$(FACELINE_NAMESPACE)inbox-events"}
            - {name: MINIO_NOTIFY_REDIS_FORMAT_FACELINE, value: access}
          readinessProbe:
            httpGet: {path: /minio/health/cluster, port: 9000}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: objects, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: objects
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
