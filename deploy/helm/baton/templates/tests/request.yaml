{{- define "baton.test" }}
args:
- bench
- --url=http://{{ include "baton.name" . }}:{{ int .Values.service.port }}
- {{ printf "--model=%s" (include "baton.servedName" .) | quote }}
- --requests=4
- --input-tokens=64
- --output-tokens=16
{{- $key := .Values.auth.testKeySecret | default dict }}
env: {{- include "baton.secretEnv" (list "BATON_API_KEY" (ternary .Values.auth.apiKeySecret $key (empty $key.name))) }}
{{- end }}

{{- $settings := pick .Values.router "nodeSelector" "tolerations" }}
{{- $_ := set $settings "resources" (dict "requests" (dict "cpu" "50m" "memory" "64Mi") "limits" (dict "cpu" 1 "memory" "256Mi")) }}
{{- $pod := include "baton.pod" (dict "root" . "component" "test" "settings" $settings "device" "cpu" "grace" 5 "own" (include "baton.test" .)) | fromYaml }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "baton.metadata" (list . "test" (dict "app.kubernetes.io/component" "test")) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  {{- toYaml $pod.spec | nindent 2 }}
