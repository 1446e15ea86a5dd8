{{/*
A pod's metadata and spec. Takes a dict of:
  root       the chart's context
  component  router, prefill, decode, etcd or test
  settings   the user's values for this pod
  device     cpu or cuda, which picks the image
  grace      seconds between SIGTERM and SIGKILL
  own        YAML with the component's args, env, ports, probes, volumeMounts, volumes and initContainers
*/}}
{{- define "baton.pod" -}}
{{- $ := .root }}
{{- $settings := .settings }}
{{- $own := fromYaml .own }}
{{- with $own.Error }}{{ fail . }}{{ end }}
{{- $container := omit $own "volumes" "initContainers" }}
{{- $_ := set $container "args" (concat $own.args ($settings.extraArgs | default list)) }}
{{- $_ = set $container "env" (concat ($own.env | default list) ($settings.extraEnv | default list)) }}
{{- $_ = set $container "volumeMounts" (concat (list (dict "name" "tmp" "mountPath" "/tmp")) ($own.volumeMounts | default list) ($settings.extraVolumeMounts | default list)) -}}
metadata:
  labels:
    {{- merge (include "baton.selector" (list $ .component) | fromYaml) ($settings.podLabels | default dict) | toYaml | nindent 4 }}
  {{- with $settings.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # Service links would put variables such as BATON_PORT=tcp://… where Baton reads its flags.
  enableServiceLinks: false
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: {{ .grace }}
  securityContext: {{- toYaml $.Values.podSecurityContext | nindent 4 }}
  {{- with $.Values.image.pullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- range $key := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
  {{- with get $settings $key }}
  {{- toYaml (dict $key .) | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- with $own.initContainers }}
  initContainers: {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: {{ .component }}
      image: {{ printf "%s:%s-%s" $.Values.image.repository (include "baton.tag" $) .device | quote }}
      imagePullPolicy: {{ $.Values.image.pullPolicy }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext: {{- toYaml $.Values.securityContext | nindent 8 }}
      resources: {{- toYaml ($settings.resources | default dict) | nindent 8 }}
      {{- toYaml $container | nindent 6 }}
  volumes:
    - name: tmp
      emptyDir: {}
    {{- with concat ($own.volumes | default list) ($settings.extraVolumes | default list) }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* Takes (list port startupPath readinessPath startupSeconds). */}}
{{- define "baton.probes" -}}
{{- $port := first . -}}
startupProbe:
  httpGet: {port: {{ $port }}, path: {{ index . 1 }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: {{ div (add1 (index . 3)) 2 }}
readinessProbe:
  httpGet: {port: {{ $port }}, path: {{ index . 2 }}}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 2
livenessProbe:
  httpGet: {port: {{ $port }}, path: /health}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* A variable from a Secret, if one is named. Takes (list variable reference). */}}
{{- define "baton.secretEnv" -}}
{{- $reference := last . }}
{{- if $reference.name }}
- name: {{ first . }}
  valueFrom:
    secretKeyRef: {{ toJson $reference }}
{{- end }}
{{- end }}
