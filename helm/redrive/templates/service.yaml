apiVersion: v1
kind: Service
metadata:
  name: {{ include "redrive.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "redrive.labels" . | nindent 4 }}
    app.kubernetes.io/component: service
spec:
  {{- /* The Service is headless, because each pod is scraped for its own metrics. */}}
  clusterIP: None
  selector:
    {{- include "redrive.serviceSelector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.listen.port }}
      targetPort: metrics
