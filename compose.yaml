# A whole cluster on CPUs, with its dashboards: docker compose up
# docs/deploy.md lists the variables, which are read from the shell or from .env.
name: baton

x-baton: &baton
  image: baton:local-cpu
  pull_policy: never # the service "secret" builds it
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-member: &member
  NO_PROXY: "*" # Docker hands its proxy to every container, but only the download leaves the network
  BATON_ETCD: http://etcd:2379
  BATON_CLUSTER_SECRET_FILE: /data/secrets/cluster

x-healthcheck: &healthcheck
  interval: 3s
  timeout: 10s
  retries: 5
  start_period: 10m

x-worker: &worker
  <<: *baton
  environment: &worker-environment
    <<: *member
    BATON_HOST: 0.0.0.0
    BATON_METRICS_PORT: 8001
    BATON_MODEL: &model ${BATON_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
    BATON_DEVICE: cpu
    # Each worker sees the whole machine, and must leave room for the others.
    BATON_THREADS: ${BATON_THREADS:-2}
    BATON_MEMORY_SHARE: ${BATON_MEMORY_SHARE:-0.25}
    BATON_SERVED_MODEL_NAME:
    BATON_QUANTIZATION:
    BATON_KV_CACHE_DTYPE:
    BATON_CONTEXT_LENGTH:
    BATON_MAX_TOTAL_TOKENS:
    BATON_MAX_MAMBA_CACHE_SIZE:
    BATON_MAMBA_FULL_MEMORY_RATIO:
    BATON_MAMBA_TRACK_INTERVAL:
    BATON_HF_OVERRIDES:
    BATON_TOOL_CALL_PARSER:
    BATON_REASONING_PARSER:
  volumes:
    - models:/data/models:ro
    - secrets:/data/secrets:ro
  depends_on:
    etcd: {condition: service_healthy}
    model: {condition: service_completed_successfully}
  healthcheck:
    <<: *healthcheck
    test: [CMD, baton, probe, "http://127.0.0.1:8001/ready"]
  stop_grace_period: 5m30s # longer than --drain-limit

services:
  secret:
    <<: *baton
    build:
      context: .
      dockerfile: deploy/docker/Dockerfile
      target: cpu
      args: [GO_IMAGE, CPU_IMAGE, GOPROXY]
    command: [secret, /data/secrets/cluster]
    volumes: ["secrets:/data/secrets"]
    restart: "no"

  model:
    <<: *baton
    command: [pull, *model]
    environment:
      HF_TOKEN:
      HF_ENDPOINT:
      HF_HUB_OFFLINE:
    volumes: ["models:/data/models"]
    depends_on:
      secret: {condition: service_completed_successfully}
    restart: "no"

  etcd:
    <<: *baton
    command: [etcd, --host=0.0.0.0]
    depends_on:
      secret: {condition: service_completed_successfully}
    healthcheck:
      <<: *healthcheck
      test: [CMD, baton, probe, "http://127.0.0.1:2379/health"]

  prefill:
    <<: *worker
    command: [prefill]
    environment:
      <<: *worker-environment
      BATON_TENSOR_PARALLEL_SIZE: ${BATON_PREFILL_TENSOR_PARALLEL_SIZE:-${BATON_TENSOR_PARALLEL_SIZE:-}}

  decode:
    <<: *worker
    command: [decode]
    environment:
      <<: *worker-environment
      BATON_TENSOR_PARALLEL_SIZE: ${BATON_DECODE_TENSOR_PARALLEL_SIZE:-${BATON_TENSOR_PARALLEL_SIZE:-}}

  router:
    <<: *baton
    command: [router, --host=0.0.0.0, --shutdown-timeout=20s]
    environment:
      <<: *member
      # So that every request of a first try shows the handoff.
      BATON_LOCAL_PREFILL: ${BATON_LOCAL_PREFILL:-never}
      BATON_SLO_TTFT: ${BATON_SLO_TTFT:-2s}
      BATON_SLO_TPOT: ${BATON_SLO_TPOT:-100ms}
      BATON_POLICY:
      BATON_ADMISSION:
      BATON_PAUSE_TIMEOUT:
      BATON_API_KEY:
      BATON_ADMIN_KEY:
      BATON_ALLOWED_ORIGINS:
    ports: ["127.0.0.1:${BATON_PORT:-8000}:8000"]
    volumes: ["secrets:/data/secrets:ro"]
    depends_on:
      prefill: {condition: service_healthy}
      decode: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test: [CMD, baton, probe, "http://127.0.0.1:8000/ready"]
    stop_grace_period: 30s

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=1GB
      - --enable-feature=exemplar-storage
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro,z
      - prometheus:/prometheus
    depends_on: [prefill, decode] # their names resolve only once they run
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
    restart: unless-stopped

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.1}
    environment:
      # No account exists, so there is no default password. Visitors can only look.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_LOG_LEVEL: warn
      NO_PROXY: prometheus
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro,z
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro,z
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    restart: unless-stopped

  # Half an hour of requests, to fill the dashboards: docker compose --profile demo up
  load:
    <<: *baton
    profiles: [demo]
    command:
      - bench
      - --url=http://router:8000
      - --rate=0.5
      - --requests=900
      - --input-tokens=256
      - --output-tokens=48
      - --spread=0.5
      - --prefixes=4
      - --prefix-tokens=128
    environment:
      BATON_API_KEY:
      NO_PROXY: router
    depends_on:
      router: {condition: service_healthy}
    restart: "no"

volumes:
  models:
  secrets:
  prometheus:
