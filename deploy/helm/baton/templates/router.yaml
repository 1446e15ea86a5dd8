{{- define "baton.router" }}
{{- $files := dict }}
{{- range $name, $secret := dict "api-key" .Values.auth.apiKeySecret "admin-key" .Values.auth.adminKeySecret "tenants" .Values.auth.tenantsSecret }}
{{- if and $secret $secret.name }}{{ $_ := set $files $name $secret }}{{ end }}
{{- end }}
args:
- router
- --port=8000
- --admin-port=8001
- --shutdown-delay={{ int .Values.router.shutdownDelaySeconds }}s
- --shutdown-timeout={{ int .Values.router.shutdownTimeoutSeconds }}s
- --pause-timeout={{ int (.Values.router.pauseTimeoutSeconds | default 600) }}s
{{- with .Values.router.maxMemoryBytes }}
- --max-memory-bytes={{ int64 . }}
{{- end }}
{{- range .Values.router.allowedOrigins }}
- {{ printf "--allowed-origins=%s" . | quote }}
{{- end }}
{{ include "baton.member.args" . }}
env:
{{- include "baton.member.env" . }}
{{- /* As variables, so that `baton status` in the pod finds the admin key too. */}}
{{- range $name, $secret := $files }}
- {name: BATON_{{ $name | upper | replace "-" "_" }}_FILE, value: {{ printf "/etc/baton/%s/%s" $name $secret.key | quote }}}
{{- end }}
ports:
- {name: http, containerPort: 8000}
- {name: admin, containerPort: 8001}
{{/* A router is not ready without workers, but that is no reason to restart it. */}}
{{ include "baton.probes" (list "admin" "/health" "/ready" 60) }}
{{- /* The kubelet refreshes a mounted Secret, but neither a variable nor a subPath. */}}
volumeMounts: {{- include "baton.member.volumeMounts" . }}
{{- range $name, $_ := $files }}
- {name: {{ $name }}-file, mountPath: /etc/baton/{{ $name }}, readOnly: true}
{{- end }}
volumes: {{- include "baton.member.volumes" . }}
{{- range $name, $secret := $files }}
- name: {{ $name }}-file
  secret:
    secretName: {{ quote $secret.name }}
    items: [{key: {{ quote $secret.key }}, path: {{ quote $secret.key }}}]
{{- end }}
{{- end }}

{{- $router := .Values.router }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "baton.metadata" (list . "router") | nindent 2 }}
spec:
  replicas: {{ int $router.replicas }}
  # It becomes ready only when a decode worker has.
  progressDeadlineSeconds: {{ add .Values.workers.startupSeconds 600 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "baton.selector" (list . "router") | nindent 6 }}
  template:
    {{- $grace := add $router.shutdownDelaySeconds $router.shutdownTimeoutSeconds 15 }}
    {{- include "baton.pod" (dict "root" . "component" "router" "settings" $router "device" "cpu" "grace" $grace "own" (include "baton.router" .)) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "baton.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "baton.selector" (list . "router") | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
---
apiVersion: v1
kind: Service
metadata: {{- include "baton.metadata" (list . "admin") | nindent 2 }}
spec:
  # The status page is most wanted when the cluster is not ready.
  publishNotReadyAddresses: true
  selector: {{- include "baton.selector" (list . "router") | nindent 4 }}
  ports:
    - {name: admin, port: 8001, targetPort: admin}
