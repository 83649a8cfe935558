{{- if .Values.replay.job.enabled }}
{{- $spec := include "redrive.replayJob" (list . (list) .Values.replay.job) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job's pod template cannot be changed, so a changed spec needs a new name. */}}
  {{- /* The name includes a hash of the spec, because the revision is always 1 under `helm template`. */}}
  name: {{ include "redrive.partName" (list . (printf "replay-%d-%s" .Release.Revision (sha256sum $spec | trunc 6))) }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "redrive.labels" . | nindent 4 }}
    app.kubernetes.io/component: replay
spec:
  {{- $spec | nindent 2 }}
{{- end }}
