apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app: postgres}
  ports:
    - port: 5432
---
# It needs no backup: the indexer rebuilds the catalog from the object store.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 70  # The image's postgres user.
        fsGroup: 70
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17-alpine
          env:
            - {name: POSTGRES_USER, value: faceline}
            - {name: PGDATA, value: /var/lib/postgresql/data/catalog}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: secrets, key: FACELINE_POSTGRES_PASSWORD}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, faceline]
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: catalog, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata:
        name: catalog
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
