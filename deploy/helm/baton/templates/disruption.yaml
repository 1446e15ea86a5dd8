{{- if .Values.podDisruptionBudget.enabled }}
{{- range list "router" "prefill" "decode" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "baton.metadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  # A pod that is loading or crashing must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "baton.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
