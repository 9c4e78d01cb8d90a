# PostgreSQL and NATS of your own. The overlay sets DATABASE, and the Secret holds NATS_URL.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [network.yaml]
