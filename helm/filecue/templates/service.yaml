apiVersion: v1
kind: Service
metadata:
  {{- include "filecue.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "filecue.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.listen.port }}
      targetPort: http
