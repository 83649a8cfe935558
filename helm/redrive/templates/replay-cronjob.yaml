{{- $cron := .Values.replay.cronJob }}
{{- if $cron.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "redrive.partName" (list . "replay") }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "redrive.labels" . | nindent 4 }}
    app.kubernetes.io/component: replay
spec:
  schedule: {{ quote $cron.schedule }}
  {{- with $cron.timeZone }}
  timeZone: {{ quote . }}
  {{- end }}
  suspend: {{ $cron.suspend }}
  {{- /* Replays must not overlap, because together they would exceed the rate that each is given. */}}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      {{- include "redrive.replayJob" (list . $cron) | nindent 6 }}
{{- end }}
