{{/* What joins a router or a worker to the cluster: list items for args, env, volumeMounts and volumes. */}}

{{- define "baton.member.args" -}}
{{- $etcd := .Values.etcd -}}
- --host=0.0.0.0
- --log-format=json
- {{ printf "--etcd=%s" (join "," $etcd.endpoints | default (printf "http://%s-etcd:2379" (include "baton.name" .))) | quote }}
- {{ printf "--cluster=%s" ($etcd.cluster | default (printf "%s.%s" .Release.Namespace (include "baton.name" .))) | quote }}
{{- with $etcd.user }}
- {{ printf "--etcd-user=%s" . | quote }}
{{- end }}
{{- if $etcd.tlsSecret }}
- --etcd-tls-ca=/etc/baton/etcd-tls/ca.crt
{{- if $etcd.clientCertificate }}
- --etcd-tls-cert=/etc/baton/etcd-tls/tls.crt
- --etcd-tls-key=/etc/baton/etcd-tls/tls.key
{{- end }}
{{- end }}
{{- if .Values.auth.clusterTLSSecret }}
- --cluster-tls-ca=/etc/baton/cluster-tls/ca.crt
- --cluster-tls-cert=/etc/baton/cluster-tls/tls.crt
- --cluster-tls-key=/etc/baton/cluster-tls/tls.key
{{- end }}
{{- end }}

{{- define "baton.member.env" -}}
{{- $secret := .Values.auth.clusterSecret }}
{{- include "baton.secretEnv" (list "BATON_CLUSTER_SECRET" (dict "name" ($secret.name | default (printf "%s-cluster" (include "baton.name" .))) "key" $secret.key)) }}
{{- include "baton.secretEnv" (list "BATON_ETCD_PASSWORD" .Values.etcd.passwordSecret) }}
{{- end }}

{{- define "baton.member.volumeMounts" -}}
{{- range $name, $secret := dict "etcd-tls" .Values.etcd.tlsSecret "cluster-tls" .Values.auth.clusterTLSSecret }}
{{- if $secret }}
- {name: {{ $name }}, mountPath: /etc/baton/{{ $name }}, readOnly: true}
{{- end }}
{{- end }}
{{- end }}

{{- define "baton.member.volumes" -}}
{{- range $name, $secret := dict "etcd-tls" .Values.etcd.tlsSecret "cluster-tls" .Values.auth.clusterTLSSecret }}
{{- if $secret }}
- {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
{{- end }}
{{- end }}
{{- end }}
