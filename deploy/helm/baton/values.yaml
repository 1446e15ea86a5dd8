# One router, one prefill worker and one decode worker, each worker on a GPU of its own.
# values-cpu.yaml is for a cluster without GPUs.

# Objects are named after the release, unless this is set.
fullnameOverride: ""

image:
  # Where `make push-images` put them. The chart adds -cpu or -cuda to the tag.
  repository: baton
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # such as {name: registry-login}

model:
  # A hub id, id@revision, or a folder in the container. Give a commit as the revision, or
  # a pod that starts after the model was updated will have other weights than its peers.
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  # The name that clients ask for; default: id. Set it, so that it stays when the id changes.
  servedName: ""
  # Replaces its chat template: the template itself (helm's --set-file reads one), or a path in the workers' pods.
  chatTemplate: ""
  defaultChatTemplateKwargs: {} # variables for the template, such as enable_thinking
  # The formats of its tool calls and its reasoning, by vLLM's or SGLang's names; default: found from its chat template.
  toolCallParser: ""
  reasoningParser: ""
  hfOverrides: {} # keys that replace those of its config.json, such as rope_scaling
  kvCacheDtype: auto # or fp8, which about halves the KV. It is for both roles, or they would not pair.
  # An existing Secret with a Hugging Face token, for gated and private models.
  tokenSecret: {name: "", key: token}
  # Without a claim, each pod downloads the model for itself.
  cache:
    existingClaim: ""
    # For an existing claim that `baton pull` has filled. The hub is then never asked.
    readOnly: false
    # Makes a claim that all workers share, and which is deleted with the release.
    create: false
    size: 100Gi
    storageClassName: ""
    accessMode: ReadWriteMany # ReadWriteOnce will do if all workers are on one node
  # A claim that every worker mounts read-only at /data/weights, for /update_weights_from_disk.
  weightsClaim: ""

# Existing Secrets. With an API key or teams and no admin key, the admin routes are off.
auth:
  # Routers follow changes to these three without a restart. The first two may hold several keys, one a line.
  apiKeySecret: {name: "", key: api-key}
  adminKeySecret: {name: "", key: admin-key}
  tenantsSecret: {name: "", key: tenants.yaml}
  # The one key that `helm test` sends; default: apiKeySecret.
  testKeySecret: {name: "", key: test-key}
  # Without a name, one is generated at installation and kept by upgrades. Tools that run
  # `helm template`, as Argo CD does, cannot keep it: give them an existing one.
  clusterSecret: {name: "", key: cluster-secret}
  # A Secret with ca.crt, tls.crt and tls.key, for mutual TLS on gRPC and the KV port.
  clusterTLSSecret: ""

# router, workers, prefill, decode and etcd all take these settings for their pods:
#   resources, nodeSelector, tolerations, affinity, topologySpreadConstraints,
#   priorityClassName, runtimeClassName, podLabels, podAnnotations,
#   extraArgs, extraEnv, extraVolumes, extraVolumeMounts

router:
  replicas: 1
  # How long a stopping router goes on listening, while the Service forgets it.
  shutdownDelaySeconds: 5
  # How long its requests then get to finish. An upgrade that replaces routers cuts longer ones.
  shutdownTimeoutSeconds: 120
  # The longest time that /pause_generation holds requests.
  pauseTimeoutSeconds: 600
  # The memory that a router keeps within. Any limit under resources must be above it.
  maxMemoryBytes: 536870912
  allowedOrigins: [] # of the web pages that may call the client routes, such as https://chat.example.com
  extraArgs: [] # such as --slo-ttft=2s, --slo-tpot=40ms
  resources:
    requests: {cpu: 500m, memory: 512Mi}

# For both roles. The same keys under prefill or decode are merged over these, except that
# the "extra" lists are joined.
workers:
  device: cuda # or cpu. A cuda worker that finds no GPU exits.
  gpuResource: nvidia.com/gpu # each cuda worker asks for one for each rank, or for engine.gpus
  # The ranks that share each worker's model: GPUs of one node, or groups of cores; default: 1.
  # The roles may differ. `baton doctor --model` says which sizes fit.
  tensorParallelSize: 0
  # How long the download and the loading may take before the pod is restarted.
  startupSeconds: 3600
  # Added to that for each rank after the first, as a model that needs several is large.
  startupSecondsPerRank: 1800
  # How long a stopping worker goes on before it hands its streams over.
  drainSeconds: 60
  # How long it may go on in all, if no worker with the same weights is left to take them.
  drainLimitSeconds: 300
  # Extra pods during a rollout. With 0, a pod stops before its successor starts, so no spare GPU is needed.
  maxSurge: 0
  extraArgs: [] # such as --context-length=32768, or --max-mamba-cache-size=512 for a hybrid model
  resources:
    requests: {cpu: 2, memory: 4Gi}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

  # Runs vLLM or SGLang in each worker's pod, with `baton attach` beside it. Needs Kubernetes 1.29.
  # The engine then gets the device and the resources above, the sidecar gets extraArgs, and both
  # get extraEnv and extraVolumeMounts.
  engine:
    kind: "" # vllm or sglang; default: Baton's own workers
    image: "" # the engine's image, with its tag
    command: [] # default: vllm serve, or sglang serve
    extraArgs: [] # after the chart's own, such as --max-model-len=32768
    extraEnv: []
    gpus: 1 # for each pod
    tensorParallelSize: 0 # default: gpus
    sharedMemory: 16Gi # the limit of /dev/shm, through which the ranks talk
    # What the RDMA device plugin offers. The engine then runs as root, with only IPC_LOCK.
    rdma: {resource: "", count: 1}
    # For vLLM: merged over {kv_connector: NixlConnector, kv_role: kv_producer or kv_consumer}.
    kvTransferConfig: {}
    # An existing Secret with a key that the engine asks for, and the sidecar sends.
    apiKeySecret: {name: "", key: engine-key}
    securityContext: {} # merged over the chart's
    sidecarResources:
      requests: {cpu: 500m, memory: 512Mi}

prefill:
  replicas: 1 # 0 is an unsplit cluster
  autoscaling: {enabled: false, minReplicas: 1, maxReplicas: 4}

decode:
  replicas: 1
  autoscaling: {enabled: false, minReplicas: 1, maxReplicas: 4}

# For the roles whose autoscaling is enabled. Needs KEDA, and a Prometheus that scrapes the routers.
keda:
  prometheusAddress: "" # such as http://prometheus-operated.monitoring:9090
  authenticationRef: "" # the name of a TriggerAuthentication
  # A worker is slow to start and takes its cache with it, so a lull must last this long.
  scaleDownSeconds: 600

etcd:
  # With no endpoints, the chart runs one member. It needs no disk, because workers register
  # again, and requests do not notice its absence.
  endpoints: []
  cluster: "" # keeps clusters on one etcd apart; default: namespace.name
  # These are for an external etcd.
  user: ""
  passwordSecret: {name: "", key: password}
  tlsSecret: "" # a Secret with ca.crt
  clientCertificate: false # whether it also has tls.crt and tls.key
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# The client routes. Metrics, admin routes and the status page have a Service of their own,
# which is never published.
service:
  type: ClusterIP
  port: 8000
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # These stop ingress-nginx from holding tokens back, cutting long answers and refusing long prompts.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 32m

# Limits who may connect. gRPC, KV, etcd and the engines' ports admit only this release's pods.
networkPolicy:
  enabled: true
  # Who reaches the client routes. Empty means everyone.
  clientsFrom: []
  # Who reaches metrics, admin routes and the status page.
  monitoringFrom:
    - podSelector: {}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# For the router and each role.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# The first two need the Prometheus Operator; their labels are for its selectors.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
# The rules and the dashboards cover every release, so enable them in one only.
prometheusRule:
  enabled: false
  labels: {}
dashboards:
  enabled: false
  namespace: "" # where Grafana's sidecar looks; default: the release's
  labels: {grafana_dashboard: "1"}
  annotations: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
