apiVersion: v1
kind: Pod
metadata:
  name: {{ printf "%s-test" (include "filecue.name" .) | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "filecue.testSelector" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
  {{- with get $.Values $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  containers:
    - name: test
      image: {{ include "filecue.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command:
        - python3
        - -c
        - |
          import re, sys, urllib.request

          def get(path):
              direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
              return direct.open(sys.argv[1] + path, timeout=20).read().decode()

          get("/readyz")
          down = re.findall(r"^filecue_(?:source_up|config_ok)\S* 0\.0$", get("/metrics"), re.MULTILINE)
          if down:
              sys.exit("\n".join(["filecue's log says why:", *down]))
          print("filecue is ready, has taken its config, and can read every source")
      args: ["http://{{ include "filecue.name" . }}:{{ .Values.listen.port }}"]
      securityContext:
        {{- toYaml .Values.securityContext | nindent 8 }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: 500m, memory: 64Mi}
