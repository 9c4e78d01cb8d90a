apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-servers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: service}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector: {matchLabels: {app.kubernetes.io/name: postgres}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: nats}}
      ports: [{port: 5432}, {port: 4222}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: servers
spec:
  podSelector:
    matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [postgres, nats]}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app.kubernetes.io/component: service}}
      ports: [{port: 5432}, {port: 4222}]
