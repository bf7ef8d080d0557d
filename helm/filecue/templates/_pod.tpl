{{- define "filecue.pod" -}}
{{- include "filecue.check" . -}}
{{- $isShared := .Values.state.existingSecret -}}
{{- $mountKeys := list "mountPath" "readOnly" "subPath" "mountPropagation" -}}
{{- $annotations := deepCopy .Values.podAnnotations -}}
{{- /* A Python job keeps the code that it has loaded, so new code needs a new pod. */ -}}
{{- $modules := dict -}}
{{- range $name, $text := .Values.files -}}
  {{- if hasSuffix ".py" $name }}{{ $_ := set $modules $name $text }}{{ end -}}
{{- end -}}
{{- if $modules }}{{ $_ := set $annotations "checksum/modules" (toJson $modules | sha256sum) }}{{ end -}}
metadata:
  labels:
    {{- merge (include "filecue.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "filecue.serviceAccount" . | quote }}
  automountServiceAccountToken: {{ or .Values.rbac.create .Values.serviceAccount.mountToken }}
  enableServiceLinks: false
  # After shutdown_grace, jobs are stopped and their runs recorded.
  terminationGracePeriodSeconds: {{ include "filecue.seconds" .Values.settings.shutdown_grace | add 15 }}
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- with get $.Values $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if $isShared }}
  topologySpreadConstraints:
    {{- $ours := dict "labelSelector" (dict "matchLabels" (include "filecue.selector" . | fromYaml)) }}
    {{- $constraints := list }}
    {{- range .Values.topologySpreadConstraints }}
    {{- $constraints = append $constraints (hasKey . "labelSelector" | ternary . (merge (dict) . $ours)) }}
    {{- end }}
    {{- toYaml $constraints | nindent 4 }}
  {{- end }}
  containers:
    - name: filecue
      image: {{ include "filecue.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      env:
        {{- range $name, $value := include "filecue.variables" . | fromJson }}
        - name: {{ $name }}
          value: {{ $value | quote }}
        {{- end }}
        {{- if $isShared }}
        - name: FILECUE_STATE
          valueFrom:
            secretKeyRef:
              name: {{ quote .Values.state.existingSecret }}
              key: {{ quote .Values.state.secretKey }}
        {{- end }}
        {{- with .Values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.envFrom }}
      envFrom:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      ports:
        - name: http
          containerPort: {{ .Values.listen.port }}
      {{- range $probe, $path := dict "startup" "/healthz" "liveness" "/healthz" "readiness" "/readyz" }}
      {{ $probe }}Probe:
        httpGet:
          path: {{ $path }}
          port: http
        {{- with get $.Values.probes $probe }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      # So that `kubectl describe` shows what is wrong with a config.
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        {{- toYaml .Values.securityContext | nindent 8 }}
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      volumeMounts:
        {{- if not $isShared }}
        - name: filecue-state
          mountPath: /var/lib/filecue
        {{- end }}
        # The whole folder: a subPath mount never sees a change.
        - name: filecue-config
          mountPath: /etc/filecue
          readOnly: true
        - name: filecue-tmp
          mountPath: /tmp
        {{- if .Values.secrets }}
        - name: filecue-secrets
          mountPath: /etc/filecue-secrets
          readOnly: true
        {{- end }}
        {{- range $name, $volume := .Values.volumes }}
        - name: {{ $name | quote }}
          {{- range $key := $mountKeys }}
          {{- with get $volume $key }}
          {{ $key }}: {{ toJson . }}
          {{- end }}
          {{- end }}
        {{- end }}
  volumes:
    {{- if not $isShared }}
    - name: filecue-state
      persistentVolumeClaim:
        claimName: {{ include "filecue.claim" . | quote }}
    {{- end }}
    - name: filecue-config
      configMap:
        name: {{ include "filecue.name" . | quote }}
        # 0555, for the scripts in `files`.
        defaultMode: 365
    - name: filecue-tmp
      emptyDir:
        {{- toYaml .Values.tmp | nindent 8 }}
    {{- with .Values.secrets }}
    - name: filecue-secrets
      projected:
        sources:
          {{- range . }}
          - secret:
              name: {{ quote . }}
          {{- end }}
    {{- end }}
    {{- range $name, $volume := .Values.volumes }}
    - name: {{ $name | quote }}
      {{- omit $volume "mountPath" "readOnly" "subPath" "mountPropagation" | toYaml | nindent 6 }}
    {{- end }}
{{- end -}}
