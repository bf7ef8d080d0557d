{{- $policy := .Values.networkPolicy -}}
{{- if $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "filecue.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "filecue.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.limitEgress }}, Egress{{ end }}]
  ingress:
    - ports:
        - port: http
      from:
        - podSelector:
            matchLabels:
              {{- include "filecue.testSelector" . | nindent 14 }}
        {{- with $policy.from }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if and $policy.limitEgress $policy.egress }}
  egress:
    {{- toYaml $policy.egress | nindent 4 }}
  {{- end }}
{{- end }}
