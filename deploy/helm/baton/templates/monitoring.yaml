{{- with .Values.podMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "baton.metadata" (list $ "" .labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "baton.releaseSelector" $ | nindent 6 }}
  # Autoscaling tells releases apart by this label.
  podTargetLabels: [app.kubernetes.io/instance]
  podMetricsEndpoints:
    {{- range list "admin" "metrics" }}
    - port: {{ . }}
      interval: {{ $.Values.podMonitor.interval }}
      relabelings:
        # The dashboards name workers by instance, and a pod's name says more than its address.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
    {{- end }}
{{- end }}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "baton.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
spec: {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "baton.metadata" (list . "grafana" .Values.dashboards.labels) | nindent 2 }}
  namespace: {{ .Values.dashboards.namespace | default .Release.Namespace | quote }}
  {{- with .Values.dashboards.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* Grafana's sidecar puts every chart's files in one folder. */}}
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  baton-{{ base $path }}: {{ $.Files.Get $path | quote }}
  {{- end }}
{{- end }}
