# For a cluster without GPUs. These sizes suit the default model.
router:
  resources:
    requests: {cpu: 100m, memory: 256Mi}

workers:
  device: cpu
  maxSurge: 1
  tolerations: []
  # A worker takes its number of threads and the size of its KV pool from these limits.
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {cpu: 2, memory: 2Gi}
