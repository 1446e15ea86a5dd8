# Puts Baton in front of vLLM or SGLang servers that already run, in place of its own workers:
#   export BATON_ATTACH=prefill=http://gpu1:8000,decode=http://gpu2:8000
#   docker compose -f compose.yaml -f compose.attach.yaml up
# An engine on this machine is at host.docker.internal, and must listen on more than 127.0.0.1.

services:
  model: !reset null
  etcd: !reset null
  prefill: !reset null
  decode: !reset null

  # It also runs etcd, and a sidecar for each engine.
  router:
    command: [up, --host=0.0.0.0, --worker-host=0.0.0.0, --targets-file=/data/targets/workers.json, --shutdown-timeout=20s]
    environment:
      BATON_ATTACH: ${BATON_ATTACH:?name the engines, as in BATON_ATTACH=decode=http://host.docker.internal:8100}
      BATON_ENGINE_API_KEY:
      BATON_KV_CONNECTOR:
      BATON_BOOTSTRAP_HOST:
      BATON_BOOTSTRAP_PORT:
      BATON_MODEL:
      BATON_SERVED_MODEL_NAME:
      BATON_MAX_RUNNING_REQUESTS:
      BATON_CHUNKED_PREFILL_SIZE:
      BATON_LOCAL_PREFILL: ${BATON_LOCAL_PREFILL:-auto}
      # The sidecars download the tokenizer, and only that goes through a proxy.
      NO_PROXY: !reset null
      HF_TOKEN:
      HF_ENDPOINT:
      HF_HUB_OFFLINE:
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes: ["models:/data/models", "targets:/data/targets"]
    depends_on: !override
      secret: {condition: service_completed_successfully}
    stop_grace_period: 1m

  prometheus:
    volumes:
      - ./deploy/prometheus/attach.yaml:/etc/prometheus/prometheus.yaml:ro,z
      - targets:/targets:ro
    depends_on: !override [router]

volumes:
  targets:
