{{- with .Values.auth.clusterSecret }}
{{- if not .name }}
{{- /* Pods of the old and the new revision must pair during a rollout, so an upgrade keeps the secret. */}}
{{- $present := lookup "v1" "Secret" $.Release.Namespace (printf "%s-cluster" (include "baton.name" $)) }}
apiVersion: v1
kind: Secret
metadata: {{- include "baton.metadata" (list $ "cluster") | nindent 2 }}
data:
  {{ quote .key }}: {{ dig "data" .key (randAlphaNum 48 | b64enc) $present | quote }}
{{- end }}
{{- end }}
