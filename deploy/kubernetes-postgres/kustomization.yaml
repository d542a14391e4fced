# ../kubernetes with the catalog in PostgreSQL, and two API pods.
# deploy/make-secrets.sh deploy/kubernetes/.env && kubectl apply -k deploy/kubernetes-postgres
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: faceline
resources: [../kubernetes, postgres.yaml]

patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: api
        namespace: faceline
      spec:
        replicas: 2
        template:
          spec:
            containers:
              - name: faceline
                env:
                  - name: FACELINE_POSTGRES_PASSWORD
                    valueFrom:
                      secretKeyRef: {name: secrets, key: FACELINE_POSTGRES_PASSWORD}
                  - name: FACELINE_CATALOG_URL
                    value: postgresql://faceline:$(FACELINE_POSTGRES_PASSWORD)@postgres:5432/faceline
