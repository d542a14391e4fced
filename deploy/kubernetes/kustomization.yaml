# deploy/make-secrets.sh deploy/kubernetes/.env && kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: faceline
resources: [namespace.yaml, redis.yaml, store.yaml, api.yaml, workers.yaml, scaling.yaml]

images:
  - name: faceline
    newName: faceline  # Where you pushed the image.
    newTag: 0.1.0

configMapGenerator:
  - name: settings
    literals:
      - FACELINE_S3_ENDPOINT=http://store:9000
      - FACELINE_NAMESPACE=

secretGenerator:
  - name: secrets
    envs: [.env]
    options:
      disableNameSuffixHash: true  # Kustomize would not rename it inside KEDA's resources.

replacements:
  - path: queue-names.yaml

patches:
  - path: faceline-pod.yaml
    target: {kind: Deployment, labelSelector: runs=faceline}
