{{- if and .Values.console.enabled .Values.console.ingress.enabled }}
{{- $ingress := .Values.console.ingress }}
{{- $name := include "redrive.partName" (list . "console") }}
{{- $host := required "console.ingress.host: is empty. Give the console's host name, like redrive.example.com." $ingress.host }}
{{- if not (or $ingress.tlsSecret $ingress.tlsEndsElsewhere) }}
{{- fail "console.ingress.tlsSecret: is empty, so the token and payloads would travel unencrypted. Name the Secret with the host's certificate. If TLS ends before the Ingress, set console.ingress.tlsEndsElsewhere: true." }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "redrive.labels" . | nindent 4 }}
    app.kubernetes.io/component: console
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- /* A prefix would have to be stripped, and an Ingress has no standard way to do that. */}}
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ $name }}
                port:
                  name: http
{{- end }}
