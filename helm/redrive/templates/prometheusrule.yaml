{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "redrive.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (dict) .Values.prometheusRule.labels (include "redrive.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- tpl (.Files.Get "files/alerts.yaml") . | trim | nindent 2 }}
{{- end }}
