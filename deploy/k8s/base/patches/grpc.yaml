# The kubelet's gRPC probes can't speak TLS, so health has a port of its own that serves nothing else.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: crewline
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
          # A service migrates its schema before it serves, and replicas take turns at it.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            grpc: {port: 50052, service: readiness}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 50052}
            timeoutSeconds: 5
            failureThreshold: 6
