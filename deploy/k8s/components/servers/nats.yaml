apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  selector: {app.kubernetes.io/name: nats}
  ports: [{port: 4222}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nats}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nats
          image: nats:2.11-alpine
          args: [--config, /etc/crewline/nats.conf]
          env:
            - name: NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: crewline, key: NATS_PASSWORD}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: "1", memory: 512Mi}
          readinessProbe:
            tcpSocket: {port: 4222}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/crewline}
      volumes:
        - {name: settings, configMap: {name: nats}}
        # The services' own logs are the record, so NATS's store needn't outlive the pod.
        - {name: data, emptyDir: {}}
