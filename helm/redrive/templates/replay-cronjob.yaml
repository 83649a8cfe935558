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
      {{- /* A person's replay has a limit of 3, so it still sends what the schedule has given up on. */}}
      {{- $defaults := list "--max-replays" "2" }}
      {{- if not (regexMatch "(^| )--(category|reason|error|cause|filter)[= ]" (join " " $cron.args)) }}
        {{- $defaults = concat $defaults (list "--category" "transient" "--reason" "exhausted") }}
      {{- end }}
      {{- include "redrive.replayJob" (list . $defaults $cron) | nindent 6 }}
{{- end }}
