# One PostgreSQL and one NATS inside the namespace, with no replica and no backup.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [postgres.yaml, nats.yaml, network.yaml]

configMapGenerator:
  - name: crewline
    behavior: merge
    literals: [DATABASE=postgres:5432/crewline]
  - name: postgres-roles
    files: [roles.sql]
  - name: nats
    files: [nats.conf]
