{{- $options := .Values.prometheusRule -}}
{{- if $options.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "filecue.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "filecue.labels" . | fromYaml) $options.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: filecue
      rules:
        {{- range $alert, $rule := include "filecue.alerts" . | fromYaml }}
        {{- if not (has $alert $options.disabled) }}
        - alert: {{ $alert }}
          expr: {{ $rule.expr | quote }}
          {{- with $rule.for }}
          for: {{ . }}
          {{- end }}
          labels:
            {{- merge (dict) $options.alertLabels (pick $rule "severity") | toYaml | nindent 12 }}
          annotations:
            summary: {{ $rule.summary | quote }}
        {{- end }}
        {{- end }}
{{- end }}
