{{- if .Values.rbac.create }}
{{- range $namespace, $_ := include "filecue.jobNamespaces" . | fromJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "filecue.role" $ | quote }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "filecue.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "filecue.role" $ | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "filecue.serviceAccount" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
