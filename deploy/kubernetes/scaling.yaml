# A queue never shows a whole backlog: the reconciler sends out two batches for each worker process, and one
# of the two is being worked on. So under a backlog about one batch a process waits, however many there are.
# A pod's target, listLength, must stay below that, or nothing would ever scale up.
# Never scale to zero: no batch is queued while any stage or search group lacks a worker.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: redis
  annotations:
    key-prefix: "faceline:"  # queue-names.yaml appends FACELINE_NAMESPACE.
spec:
  secretTargetRef:
    - {parameter: password, name: secrets, key: FACELINE_REDIS_PASSWORD}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: extract
spec:
  scaleTargetRef: {name: extract}
  minReplicaCount: 1
  maxReplicaCount: 32
  triggers:
    - type: redis
      authenticationRef: {name: redis}
      metadata:
        address: redis.faceline.svc.cluster.local:6379
        listName: faceline:segment
        listLength: "1"
    - type: redis
      authenticationRef: {name: redis}
      metadata:
        address: redis.faceline.svc.cluster.local:6379
        listName: faceline:candidates
        listLength: "1"
    - type: redis
      authenticationRef: {name: redis}
      metadata:
        address: redis.faceline.svc.cluster.local:6379
        listName: faceline:select
        listLength: "1"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: recognise-0
spec:
  scaleTargetRef: {name: recognise-0}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: redis
      authenticationRef: {name: redis}
      metadata:
        address: redis.faceline.svc.cluster.local:6379
        listName: faceline:recognise.0of2
        listLength: "2"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: recognise-1
spec:
  scaleTargetRef: {name: recognise-1}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: redis
      authenticationRef: {name: redis}
      metadata:
        address: redis.faceline.svc.cluster.local:6379
        listName: faceline:recognise.1of2
        listLength: "2"
