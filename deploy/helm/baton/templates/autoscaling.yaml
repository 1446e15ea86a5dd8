{{- range $role := list "prefill" "decode" }}
{{- with (get $.Values $role).autoscaling }}
{{- if .enabled }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "baton.metadata" (list $ $role) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "baton.name" $ }}-{{ $role }}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  cooldownPeriod: {{ int $.Values.keda.scaleDownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      name: {{ include "baton.name" $ }}-{{ $role }}
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int $.Values.keda.scaleDownSeconds }}
          policies:
            - {type: Pods, value: 1, periodSeconds: 60}
  triggers:
    # The metric is a number of workers, so one for each pod asks for just that many.
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $.Values.keda.prometheusAddress }}
        query: {{ printf "max(baton_desired_workers{namespace=%q,app_kubernetes_io_instance=%q,model=%q,role=%q})" $.Release.Namespace $.Release.Name (include "baton.servedName" $) $role | quote }}
        threshold: "1"
        # A missing metric is an error, which leaves the replicas alone. As 0 it would remove them.
        ignoreNullValues: "false"
      {{- with $.Values.keda.authenticationRef }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
