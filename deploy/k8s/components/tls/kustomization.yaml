# TLS on every gRPC call, from a Secret `crewline-tls` with tls.crt, tls.key and ca.crt, as
# cert-manager writes it. The certificate names gates, llm-gateway, git, backlog and execution.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configMapGenerator:
  - name: crewline
    behavior: merge
    literals:
      - CREWLINE_TLS_CERT=/etc/crewline/tls/tls.crt
      - CREWLINE_TLS_KEY=/etc/crewline/tls/tls.key
      - CREWLINE_TLS_CA=/etc/crewline/tls/ca.crt

patches:
  - target: {kind: Deployment, labelSelector: "app.kubernetes.io/component in (service, console)"}
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            containers:
              - name: crewline
                volumeMounts:
                  - {name: tls, mountPath: /etc/crewline/tls, readOnly: true}
            volumes:
              - name: tls
                secret: {secretName: crewline-tls}
