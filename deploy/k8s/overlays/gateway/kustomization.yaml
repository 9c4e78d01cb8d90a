# The LLM gateway with gates alone: budgets, keys and a ledger for your own programs, and no agents.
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

configMapGenerator:
  - name: crewline
    behavior: merge
    literals:
      # What follows the @ in your PostgreSQL's URL.
      - DATABASE=postgres.example.com:5432/crewline?sslmode=require

patches:
  - target: {labelSelector: "app.kubernetes.io/name in (git, backlog, execution, console)"}
    patch: '{"$patch": "delete", "apiVersion": "v1", "kind": "Any", "metadata": {"name": "any"}}'
  # With no pod that runs a sandbox, the strictest level can be enforced.
  - target: {kind: Namespace}
    patch: |-
      - {op: replace, path: /metadata/labels/pod-security.kubernetes.io~1enforce, value: restricted}
