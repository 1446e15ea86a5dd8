# The Prometheus of compose.attach.yaml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  # `baton up --targets-file` lists the sidecars, each with its role as the job.
  - job_name: workers
    file_sd_configs:
      - {files: [/targets/workers.json], refresh_interval: 30s}
  - job_name: router
    static_configs:
      - targets: ["router:8000"]
  - job_name: prometheus
    static_configs:
      - targets: ["prometheus:9090"]
  - job_name: grafana
    static_configs:
      - targets: ["grafana:3000"]
