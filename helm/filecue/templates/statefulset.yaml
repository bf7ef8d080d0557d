{{- if not .Values.state.existingSecret -}}
# Not a Deployment, which even with Recreate starts a second pod while an evicted one is still draining.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "filecue.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "filecue.name" . | quote }}
  # OrderedReady would never replace a pod that a bad config keeps from becoming ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "filecue.selector" . | nindent 6 }}
  template:
    {{- include "filecue.pod" . | nindent 4 }}
{{- end }}
