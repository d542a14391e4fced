apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: api}
  ports:
    - port: 8787
---
# Also the console, the inbox's intake, the reconciler and the indexer. faceline-pod.yaml completes the pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  labels: {runs: faceline}
spec:
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: faceline
          args: [serve, --host, 0.0.0.0, --port, "8787"]
          env:
            - name: FACELINE_API_KEY
              valueFrom:
                secretKeyRef: {name: secrets, key: FACELINE_API_KEY}
            - name: FACELINE_WEBHOOK_SECRET
              valueFrom:
                secretKeyRef: {name: secrets, key: FACELINE_WEBHOOK_SECRET}
          readinessProbe:
            httpGet: {path: /healthz, port: 8787}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
