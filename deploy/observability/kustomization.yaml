apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

configMapGenerator:
  - name: crewline-alerts
    files: [alerts.yaml]
  - name: crewline-dashboards
    files:
      - dashboards/cost.json
      - dashboards/budgets.json
      - dashboards/delivery.json
      - dashboards/services.json
    options:
      # A Grafana of your own with the usual sidecar picks the dashboards up by this label.
      labels: {grafana_dashboard: "1"}
      disableNameSuffixHash: true
