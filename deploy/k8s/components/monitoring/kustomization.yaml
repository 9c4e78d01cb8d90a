# A Prometheus and a Grafana, provisioned with Crewline's alerts and dashboards.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [../../../observability, prometheus.yaml, grafana.yaml]

configMapGenerator:
  - name: prometheus
    files: [settings/prometheus.yml]
  - name: grafana
    files: [settings/datasource.yaml, settings/dashboards.yaml]
