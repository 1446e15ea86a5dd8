# The Prometheus of compose.yaml. On Kubernetes the chart's PodMonitor takes its place.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  # Docker's DNS gives one address for each of a service's containers. The final dot keeps
  # the host's search domains out of it.
  - job_name: prefill
    dns_sd_configs:
      - {names: [prefill.], type: A, port: 8001, refresh_interval: 5s}
  - job_name: decode
    dns_sd_configs:
      - {names: [decode.], type: A, port: 8001, refresh_interval: 5s}
  - job_name: router
    static_configs:
      - targets: ["router:8000"]
  - job_name: etcd
    static_configs:
      - targets: ["etcd:2379"]
  - job_name: prometheus
    static_configs:
      - targets: ["prometheus:9090"]
  - job_name: grafana
    static_configs:
      - targets: ["grafana:3000"]
