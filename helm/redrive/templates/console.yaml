{{- if .Values.console.enabled }}
{{- $console := .Values.console }}
{{- $name := include "redrive.partName" (list . "console") }}
{{- $secret := required "console.tokenSecret.name: is empty. Name the Secret that holds the console's token." $console.tokenSecret.name }}
{{- $token := dict "name" "REDRIVE_CONSOLE_TOKEN" "valueFrom" (dict "secretKeyRef" (dict "name" $secret "key" $console.tokenSecret.key)) }}
{{- $args := list "console" "--listen" (contains ":" .Values.listen.host | ternary "[::]:8070" "0.0.0.0:8070") }}
{{- range concat (list $name (printf "%s.%s" $name .Release.Namespace) (printf "%s.%s.svc" $name .Release.Namespace)) $console.allowHosts }}
  {{- $args = concat $args (list "--allow-host" .) }}
{{- end }}
{{- if $console.ingress.enabled }}
  {{- $args = concat $args (list "--allow-host" $console.ingress.host) }}
{{- end }}
{{- with $console.userHeader }}
  {{- $args = concat $args (list "--user-header" .) }}
{{- end }}
{{- $args = $console.readOnly | ternary (append $args "--read-only") $args }}
{{- $probe := dict "httpGet" (dict "path" "/livez" "port" "http") "timeoutSeconds" 5 }}
{{- $startup := merge (pick $probe "httpGet") (.Values.startupProbe | default dict) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "redrive.labels" . | nindent 4 }}
    app.kubernetes.io/component: console
spec:
  {{- /* There is one replica, because only the process that previewed an action can confirm it. */}}
  replicas: 1
  selector:
    matchLabels:
      {{- include "redrive.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: console
  template:
    {{- include "redrive.pod" (dict
      "root" .
      "component" "console"
      "args" $args
      "env" (list $token)
      "own" $console
      "container" (dict "ports" (list (dict "name" "http" "containerPort" 8070)) "startupProbe" $startup "livenessProbe" $probe "readinessProbe" $probe)
    ) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "redrive.labels" . | nindent 4 }}
    app.kubernetes.io/component: console
spec:
  selector:
    {{- include "redrive.selectorLabels" . | nindent 4 }}
    app.kubernetes.io/component: console
  ports:
    - name: http
      port: 8070
      targetPort: http
{{- end }}
