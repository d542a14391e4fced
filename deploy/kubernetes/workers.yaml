# faceline-pod.yaml completes these pods, and scaling.yaml sets their number.
# The extraction stages share their pods, so that no core idles while another stage has a queue.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: extract
  labels: {runs: faceline}
spec:
  selector:
    matchLabels: {app: extract}
  template:
    metadata:
      labels: {app: extract}
    spec:
      containers:
        - name: faceline
          args: [worker, --stages, "segment,candidates,select", --workers, "2"]
          readinessProbe:
            exec:
              command: [faceline, doctor, --here]
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests: {cpu: "2", memory: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: recognise-0
  labels: {runs: faceline}
spec:
  selector:
    matchLabels: {app: recognise-0}
  template:
    metadata:
      labels: {app: recognise-0}
    spec:
      containers:
        - name: faceline
          args: [worker, --stages, recognise, --shards, 0/2, --workers, "1"]
          readinessProbe:
            exec:
              command: [faceline, doctor, --here]
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests: {cpu: "1", memory: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: recognise-1
  labels: {runs: faceline}
spec:
  selector:
    matchLabels: {app: recognise-1}
  template:
    metadata:
      labels: {app: recognise-1}
    spec:
      containers:
        - name: faceline
          args: [worker, --stages, recognise, --shards, 1/2, --workers, "1"]
          readinessProbe:
            exec:
              command: [faceline, doctor, --here]
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests: {cpu: "1", memory: 1Gi}
