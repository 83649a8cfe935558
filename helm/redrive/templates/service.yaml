apiVersion: v1
kind: Service
metadata:
  name: {{ include "redrive.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "redrive.labels" . | nindent 4 }}
    app.kubernetes.io/component: service
spec:
  {{- /* Each pod has its own metrics, so there is nothing to balance. */}}
  clusterIP: None
  selector:
    {{- include "redrive.serviceSelector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.listen.port }}
      targetPort: metrics
