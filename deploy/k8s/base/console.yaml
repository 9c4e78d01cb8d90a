# The web console. It has no database.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: console
  labels: {app.kubernetes.io/name: console, app.kubernetes.io/component: console}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: console}
  template:
    metadata:
      labels: {app.kubernetes.io/name: console, app.kubernetes.io/component: console}
    spec:
      containers:
        - name: crewline
          image: crewline
          args: [serve, console]
          env:
            - name: CREWLINE_COOKIE_SECRET
              valueFrom: {secretKeyRef: {name: crewline, key: COOKIE_SECRET}}
            - name: CREWLINE_HTTP_LISTEN
              value: 0.0.0.0:8080
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 20
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: console
  labels: {app.kubernetes.io/name: console}
spec:
  selector: {app.kubernetes.io/name: console}
  ports:
    - {name: http, port: 8080}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: console
  labels: {app.kubernetes.io/name: console}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: console}
  minReplicas: 2
  maxReplicas: 4
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: console
  labels: {app.kubernetes.io/name: console}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: console}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: console
  labels: {app.kubernetes.io/name: console}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: console}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector: {matchLabels: {app.kubernetes.io/name: gates}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: llm-gateway}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: git}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: backlog}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: execution}}
      ports: [{port: 50051}]
