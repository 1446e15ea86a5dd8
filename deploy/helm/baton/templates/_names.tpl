{{/* Short enough that every suffix fits in a DNS label. */}}
{{- define "baton.name" -}}
{{- $name := ternary .Release.Name (printf "%s-baton" .Release.Name) (contains "baton" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "baton.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "baton.servedName" -}}
{{ .Values.model.servedName | default .Values.model.id }}
{{- end }}

{{/* Selects every pod of the release. */}}
{{- define "baton.releaseSelector" -}}
app.kubernetes.io/name: baton
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "baton.selector" -}}
{{ include "baton.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The name and labels of an object. Takes (list $ suffix), and any further labels. */}}
{{- define "baton.metadata" -}}
{{- $ := first . -}}
name: {{ compact (list (include "baton.name" $) (index . 1)) | join "-" | quote }}
{{- $labels := include "baton.releaseSelector" $ | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $.Release.Service }}
{{- $_ = set $labels "helm.sh/chart" (printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_") }}
{{- range slice . 2 }}
{{- $labels = mergeOverwrite $labels (. | default dict) }}
{{- end }}
labels: {{- toYaml $labels | nindent 2 }}
{{- end }}
