# Your own PostgreSQL and NATS, TLS between services, and at least two replicas of all but git.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: crewline

resources: [../../base]
components:
  - ../../components/external-servers
  - ../../components/tls
  - ../../components/monitoring

images:
  - {name: crewline, newName: crewline, newTag: 0.2.0}
  - {name: crewline-execution, newName: crewline, newTag: 0.2.0}

configMapGenerator:
  - name: crewline
    behavior: merge
    literals:
      # What follows the @ in your PostgreSQL's URL.
      - DATABASE=postgres.example.com:5432/crewline?sslmode=require
