{{- if not (or .Values.state.existingClaim .Values.state.existingSecret) -}}
# Not a volumeClaimTemplate, whose size no upgrade could change.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "filecue.claim" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "filecue.labels" . | nindent 4 }}
  {{- if .Values.state.keep }}
  annotations:
    helm.sh/resource-policy: keep
  {{- end }}
spec:
  accessModes: [{{ .Values.state.accessMode }}]
  {{- with .Values.state.storageClass }}
  storageClassName: {{ eq . "-" | ternary "" . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.state.size | quote }}
{{- end }}
