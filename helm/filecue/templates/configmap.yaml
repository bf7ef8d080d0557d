{{- $config := printf "%s\n" (include "filecue.config" . | trim) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "filecue.metadata" . | nindent 2 }}
data:
  {{- merge (dict "filecue.toml" $config) .Values.files | toYaml | nindent 2 }}
