{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "baton.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "baton.releaseSelector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Every port, since attached engines pick those of their KV transport as they start.
    - from:
        - podSelector:
            matchLabels: {{- include "baton.releaseSelector" $ | nindent 14 }}
    - ports: [{port: 8000}]
      {{- with .clientsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- with .monitoringFrom }}
    - ports: [{port: 8001}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
{{- end }}
