{{/* A StatefulSet's name must leave room for a hash in a label of 63 characters. */}}
{{- define "filecue.name" -}}
{{- $name := ternary .Release.Name (printf "%s-filecue" .Release.Name) (contains "filecue" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "filecue.releaseLabels" -}}
app.kubernetes.io/name: filecue
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "filecue.selector" -}}
{{ include "filecue.releaseLabels" . }}
app.kubernetes.io/component: service
{{- end -}}

{{- define "filecue.testSelector" -}}
{{ include "filecue.releaseLabels" . }}
app.kubernetes.io/component: test
{{- end -}}

{{- define "filecue.labels" -}}
{{ include "filecue.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "filecue.metadata" -}}
name: {{ include "filecue.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "filecue.labels" . | nindent 2 }}
{{- end -}}

{{- define "filecue.image" -}}
{{- $image := .Values.image -}}
{{- required "image.repository: not set; build the Dockerfile, push it, and name it here" $image.repository -}}
{{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end -}}
{{- end -}}

{{- define "filecue.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "filecue.name" .) -}}
{{- else -}}
{{- required "serviceAccount.name: not set; name an account, or set serviceAccount.create" .Values.serviceAccount.name -}}
{{- end -}}
{{- end -}}

{{- define "filecue.claim" -}}
{{- .Values.state.existingClaim | default (printf "%s-state" (include "filecue.name" .)) -}}
{{- end -}}

{{/* Releases of one name in two namespaces may make Jobs in the same third one. */}}
{{- define "filecue.role" -}}
{{- include "filecue.name" . }}.{{ .Release.Namespace -}}
{{- end -}}
