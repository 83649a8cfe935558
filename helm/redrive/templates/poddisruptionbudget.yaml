{{- if .Values.podDisruptionBudget.enabled }}
{{- range include "redrive.deployments" . | fromJsonArray }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "redrive.labels" $ | nindent 4 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "redrive.serviceSelector" $ | nindent 6 }}
      redrive/stage: {{ quote .label }}
{{- end }}
{{- end }}
