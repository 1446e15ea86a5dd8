# Every release of the tests uses the stand-in hub and small workers.
workers:
  extraArgs: [--threads=1, --max-total-tokens=4096]
  extraEnv: [{name: HF_ENDPOINT, value: "http://172.17.0.1:8080"}]
