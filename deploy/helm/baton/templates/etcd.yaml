{{- define "baton.etcd" }}
args: [etcd, --host=0.0.0.0, --port=2379, --log-format=json]
ports:
- {name: etcd, containerPort: 2379}
{{ include "baton.probes" (list "etcd" "/health" "/health" 60) }}
{{- end }}

{{- if not .Values.etcd.endpoints }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "baton.metadata" (list . "etcd") | nindent 2 }}
spec:
  replicas: 1
  # Two at once would each know a part of the cluster.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "baton.selector" (list . "etcd") | nindent 6 }}
  template:
    {{- include "baton.pod" (dict "root" . "component" "etcd" "settings" .Values.etcd "device" "cpu" "grace" 15 "own" (include "baton.etcd" .)) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "baton.metadata" (list . "etcd") | nindent 2 }}
spec:
  selector: {{- include "baton.selector" (list . "etcd") | nindent 4 }}
  ports:
    - {name: etcd, port: 2379, targetPort: etcd}
{{- end }}
