{{- with .Values.model.cache }}
{{- if .create }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "baton.metadata" (list $ "models") | nindent 2 }}
spec:
  accessModes: [{{ .accessMode }}]
  {{- with .storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .size }}}
{{- end }}
{{- end }}
