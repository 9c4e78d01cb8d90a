# Decides what may happen. It calls no other service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gates
  labels: {app.kubernetes.io/name: gates, app.kubernetes.io/component: service}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gates}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gates, app.kubernetes.io/component: service}
    spec:
      containers:
        - name: crewline
          image: crewline
          args: [serve, gates]
          env:
            - name: DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: crewline, key: GATES_DATABASE_PASSWORD}}
            - name: CREWLINE_DATABASE_URL
              value: postgresql://crewline_gates:$(DATABASE_PASSWORD)@$(DATABASE)
            - name: CREWLINE_NATS_URL
              valueFrom: {secretKeyRef: {name: crewline, key: NATS_URL}}
            - name: CREWLINE_SERVICE_TOKEN
              valueFrom: {secretKeyRef: {name: crewline, key: GATES_TOKEN}}
            - name: LLM_GATEWAY_TOKEN
              valueFrom: {secretKeyRef: {name: crewline, key: LLM_GATEWAY_TOKEN}}
            - name: GIT_TOKEN
              valueFrom: {secretKeyRef: {name: crewline, key: GIT_TOKEN}}
            - name: BACKLOG_TOKEN
              valueFrom: {secretKeyRef: {name: crewline, key: BACKLOG_TOKEN}}
            - name: EXECUTION_TOKEN
              valueFrom: {secretKeyRef: {name: crewline, key: EXECUTION_TOKEN}}
            - name: CREWLINE_SERVICE_TOKENS
              value: >-
                {"gates": "$(CREWLINE_SERVICE_TOKEN)", "llm-gateway": "$(LLM_GATEWAY_TOKEN)",
                "git": "$(GIT_TOKEN)", "backlog": "$(BACKLOG_TOKEN)", "execution": "$(EXECUTION_TOKEN)"}
            - name: CREWLINE_SIGNING_SECRET
              valueFrom: {secretKeyRef: {name: crewline, key: SIGNING_SECRET}}
            - name: CREWLINE_OWNER_TOKEN
              valueFrom: {secretKeyRef: {name: crewline, key: OWNER_TOKEN, optional: true}}
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {cpu: "1", memory: 512Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: gates
  labels: {app.kubernetes.io/name: gates}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: gates}
  ports:
    - {name: grpc, port: 50051, appProtocol: grpc}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: gates
  labels: {app.kubernetes.io/name: gates}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: gates}
  minReplicas: 2
  maxReplicas: 4
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gates
  labels: {app.kubernetes.io/name: gates}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: gates}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gates
  labels: {app.kubernetes.io/name: gates}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gates}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app.kubernetes.io/name: llm-gateway}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: git}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: backlog}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: execution}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: console}}
      ports: [{port: 50051}]
