global:
  scrape_interval: 15s
rule_files: [/etc/alerts/*.yaml]
scrape_configs:
  - job_name: crewline
    kubernetes_sd_configs:
      - role: pod
        namespaces: {own_namespace: true}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
      - {source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name], target_label: service}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
