{{- define "redrive.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "redrive.fullname" -}}
{{- $name := include "redrive.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- include "redrive.safeName" (.Values.fullnameOverride | default $joined) }}
{{- end }}

{{/*
Converts any text to a DNS label of at most 52 characters. That is the limit for a CronJob's name, and it
leaves room for the prefix of KEDA's autoscaler. A name that had to be changed ends in a hash, so that
different names stay different.
*/}}
{{- define "redrive.safeName" -}}
{{- $safe := regexReplaceAll "[^a-z0-9]" (lower .) "-" | trimAll "-" }}
{{- if and (eq $safe .) (le (len .) 52) }}
{{- . }}
{{- else }}
{{- printf "%s-%s" (trunc 45 $safe | trimSuffix "-") (sha256sum . | trunc 6) | trimPrefix "-" }}
{{- end }}
{{- end }}

{{/* Returns the name of one part of the release. Takes (list $ "suffix"). */}}
{{- define "redrive.partName" -}}
{{ include "redrive.safeName" (printf "%s-%s" (include "redrive.fullname" (first .)) (last .)) }}
{{- end }}

{{- define "redrive.selectorLabels" -}}
app.kubernetes.io/name: {{ include "redrive.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "redrive.labels" -}}
{{ include "redrive.selectorLabels" . }}
app.kubernetes.io/version: {{ regexReplaceAll "@.*" .Values.image.tag "" | trunc 63 | trimAll "-_." | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Selects the consumer pods. The component label keeps Jobs out of the Service and disruption budgets. */}}
{{- define "redrive.serviceSelector" -}}
{{ include "redrive.selectorLabels" . }}
app.kubernetes.io/component: service
{{- end }}

{{- define "redrive.serviceAccountName" -}}
{{- $account := .Values.serviceAccount }}
{{- $account.name | default ($account.create | ternary (include "redrive.fullname" .) "default") }}
{{- end }}
