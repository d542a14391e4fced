apiVersion: v1
kind: Namespace
metadata:
  name: faceline
  labels:
    pod-security.kubernetes.io/enforce: restricted
