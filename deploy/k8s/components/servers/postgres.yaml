apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app.kubernetes.io/name: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: {app.kubernetes.io/name: postgres}
  template:
    metadata:
      labels: {app.kubernetes.io/name: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17-bookworm
          args: [-c, max_connections=400]
          env:
            - {name: POSTGRES_DB, value: crewline}
            - {name: PGDATA, value: /var/lib/postgresql/data/17}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: crewline, key: POSTGRES_PASSWORD}}
            - name: GATES_DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: crewline, key: GATES_DATABASE_PASSWORD}}
            - name: LLM_GATEWAY_DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: crewline, key: LLM_GATEWAY_DATABASE_PASSWORD}}
            - name: GIT_DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: crewline, key: GIT_DATABASE_PASSWORD}}
            - name: BACKLOG_DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: crewline, key: BACKLOG_DATABASE_PASSWORD}}
            - name: EXECUTION_DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: crewline, key: EXECUTION_DATABASE_PASSWORD}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: roles, mountPath: /docker-entrypoint-initdb.d}
            - {name: scratch, mountPath: /var/run/postgresql}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: roles, configMap: {name: postgres-roles}}
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
