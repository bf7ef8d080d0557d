{{- if .Values.rbac.create }}
{{- range $namespace, $cronjobs := include "filecue.jobNamespaces" . | fromJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "filecue.role" $ | quote }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "filecue.labels" $ | nindent 4 }}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  {{- with $cronjobs }}
  - apiGroups: [batch]
    resources: [cronjobs]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
{{- end }}
{{- end }}
