apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - namespace.yaml
  - network.yaml
  - gates.yaml
  - llm-gateway.yaml
  - git.yaml
  - backlog.yaml
  - execution.yaml
  - console.yaml

patches:
  - path: patches/every-pod.yaml
    target: {kind: Deployment}
  - path: patches/grpc.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/component=service}
  - path: patches/sandbox.yaml

configMapGenerator:
  - name: crewline
    literals:
      - CREWLINE_ENVIRONMENT=production
      - CREWLINE_DATA_DIR=/data
      - CREWLINE_LISTEN=0.0.0.0:50051
      - CREWLINE_HEALTH_LISTEN=0.0.0.0:50052
      - CREWLINE_METRICS_LISTEN=0.0.0.0:9090
      # These Services are headless, so a name gives every ready pod and clients take them in turn.
      - CREWLINE_GATES_ADDRESS=gates:50051
      - CREWLINE_LLM_GATEWAY_ADDRESS=llm-gateway:50051
      - CREWLINE_GIT_ADDRESS=git:50051
      - CREWLINE_BACKLOG_ADDRESS=backlog:50051
      - CREWLINE_EXECUTION_ADDRESS=execution:50051
