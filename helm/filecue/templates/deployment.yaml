{{- if .Values.state.existingSecret -}}
# The database's leases keep replicas apart, so a new pod need not wait for an old one to go.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "filecue.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- toYaml .Values.rollingUpdate | nindent 6 }}
  selector:
    matchLabels:
      {{- include "filecue.selector" . | nindent 6 }}
  template:
    {{- include "filecue.pod" . | nindent 4 }}
{{- end }}
