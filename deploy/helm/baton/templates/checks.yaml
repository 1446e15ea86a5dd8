{{- /* Values that are each valid, but not together. */}}
{{- with .Values.model.cache }}
{{- if and .create .existingClaim }}{{ fail "model.cache: set create or existingClaim, not both" }}{{ end }}
{{- if and .readOnly (not .existingClaim) }}{{ fail "model.cache.readOnly needs model.cache.existingClaim" }}{{ end }}
{{- end }}

{{- with .Values.etcd }}
{{- if and (or .user .passwordSecret.name .tlsSecret) (not .endpoints) }}{{ fail "etcd.user, passwordSecret and tlsSecret need etcd.endpoints" }}{{ end }}
{{- if and .clientCertificate (not .tlsSecret) }}{{ fail "etcd.clientCertificate needs etcd.tlsSecret" }}{{ end }}
{{- end }}

{{- if and .Values.ingress.enabled (not .Values.ingress.host) }}{{ fail "ingress.enabled needs ingress.host" }}{{ end }}

{{- range $role := list "prefill" "decode" }}
{{- with (get $.Values $role).autoscaling }}
{{- if and .enabled (not $.Values.keda.prometheusAddress) }}{{ fail (printf "%s.autoscaling needs keda.prometheusAddress" $role) }}{{ end }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}{{ fail (printf "%s.autoscaling.minReplicas is above maxReplicas" $role) }}{{ end }}
{{- end }}
{{- end }}
{{- if lt (int .Values.decode.autoscaling.minReplicas) 1 }}
{{- fail "decode.autoscaling.minReplicas must be at least 1: without a worker, routers know no model to scale for" }}
{{- end }}
