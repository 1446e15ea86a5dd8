# Turns on all that the chart has. The workers ask for GPUs but compute on the CPU.
model:
  id: acme/private
  servedName: 'the "tiny" one: #1'
  tokenSecret: {name: keys, key: hub}
  cache: {create: true, size: 1Gi, storageClassName: shared}
  weightsClaim: trainer
auth:
  apiKeySecret: {name: keys}
  adminKeySecret: {name: keys}
  tenantsSecret: {name: keys}
  testKeySecret: {name: keys}
  clusterSecret: {name: keys}
  clusterTLSSecret: tls
image:
  pullSecrets: [{name: registry-login}]
etcd:
  endpoints: ["https://172.17.0.1:2379"]
  cluster: everything
  user: baton
  passwordSecret: {name: keys}
  tlsSecret: tls
  clientCertificate: true
router:
  replicas: 2
  shutdownDelaySeconds: 1
  pauseTimeoutSeconds: 60
  extraArgs: [--local-prefill=never, --slo-ttft=20s, --slo-tpot=1s]
  podAnnotations: {team: serving}
  topologySpreadConstraints:
    - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}
workers:
  device: cpu
  drainLimitSeconds: 120
  resources:
    limits: {nvidia.com/gpu: 1}
  nodeSelector: {pool: gpu}
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 1
          preference:
            matchExpressions: [{key: pool, operator: Exists}]
  podLabels: {team: serving}
  extraVolumes: [{name: scratch, emptyDir: {}}]
  extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
prefill:
  extraArgs: [--chunked-prefill-size=32]
  nodeSelector: {pool: compute}
  autoscaling: {enabled: true}
decode:
  autoscaling: {enabled: true, minReplicas: 2}
keda: {prometheusAddress: "http://prometheus.monitoring:9090", authenticationRef: prometheus}
service:
  type: NodePort
  annotations: {team: serving}
ingress: {enabled: true, className: nginx, host: llm.example.com, tlsSecret: tls}
networkPolicy:
  clientsFrom: [{podSelector: {}}]
podDisruptionBudget: {maxUnavailable: 50%}
podMonitor: {enabled: true, labels: {release: monitoring}}
prometheusRule: {enabled: true, labels: {app.kubernetes.io/instance: monitoring}}
dashboards: {enabled: true, annotations: {grafana_folder: Baton}}
