{{- if .Values.replay.job.enabled }}
{{- $spec := include "redrive.replayJob" (list . .Values.replay.job) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job's pod cannot be changed, and under `helm template` the revision is always 1: hence the hash. */}}
  name: {{ include "redrive.partName" (list . (printf "replay-%d-%s" .Release.Revision (sha256sum $spec | trunc 6))) }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "redrive.labels" . | nindent 4 }}
    app.kubernetes.io/component: replay
spec:
  {{- $spec | nindent 2 }}
{{- end }}
