{{/*
One value as TOML. Helm holds every number as a float, which toToml would write as 4.0.
JSON writes 4, and its strings, numbers and booleans are TOML's too, but for a raw DEL.
*/}}
{{- define "filecue.toml" -}}
{{- if kindIs "map" . -}}
  {{- $pairs := list -}}
  {{- range $key, $value := . -}}
    {{- if not (kindIs "invalid" $value) -}}
      {{- $pairs = append $pairs (include "filecue.tomlPair" (list $key $value)) -}}
    {{- end -}}
  {{- end -}}
  {{- printf "{%s}" (join ", " $pairs) -}}
{{- else if kindIs "slice" . -}}
  {{- $items := list -}}
  {{- range . -}}
    {{- if kindIs "invalid" . -}}
      {{- fail "triggers, jobs: a list holds null, which TOML can't; remove it, or put it in quotes" -}}
    {{- end -}}
    {{- $items = append $items (include "filecue.toml" .) -}}
  {{- end -}}
  {{- printf "[%s]" (join ", " $items) -}}
{{- else -}}
  {{- toRawJson . | replace "\x7f" "\\u007f" -}}
{{- end -}}
{{- end -}}

{{- define "filecue.tomlPair" -}}
{{- $key := first . -}}
{{- regexMatch "^[A-Za-z0-9_-]+$" $key | ternary $key (include "filecue.toml" $key) }} = {{ include "filecue.toml" (last .) -}}
{{- end -}}

{{- define "filecue.config" -}}
{{- if hasKey .Values.settings "history" }}
{{ include "filecue.tomlPair" (list "history" .Values.settings.history) }}
{{ end -}}
{{- range $kind := list "triggers" "jobs" -}}
{{- range $name, $table := get $.Values $kind -}}
{{- if not (kindIs "invalid" $table) }}
[{{ $kind }}.{{ $name }}]
{{ range $key, $value := $table -}}
{{- if not (kindIs "invalid" $value) -}}
{{ include "filecue.tomlPair" (list $key $value) }}
{{ end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* A number or string as text, with no exponent. */}}
{{- define "filecue.text" -}}
{{- kindIs "string" . | ternary . (toJson .) -}}
{{- end -}}

{{/* One of filecue's durations in whole seconds, rounded up. */}}
{{- define "filecue.seconds" -}}
{{- $units := dict "" 1 "ms" 0.001 "s" 1 "m" 60 "h" 3600 "d" 86400 "w" 604800 -}}
{{- $total := 0.0 -}}
{{- range regexFindAll "[0-9.]+[a-z]*" (include "filecue.text" . | nospace) -1 -}}
  {{- $total = addf $total (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .))) -}}
{{- end -}}
{{- ceil $total | int64 -}}
{{- end -}}

{{/*
The variables that the chart sets, as JSON. Settings that are read only at the start are here
and not in the ConfigMap, so that a change to one of them replaces the pod.
*/}}
{{- define "filecue.variables" -}}
{{- $host := .Values.listen.host -}}
{{- $variables := dict
  "FILECUE_CONFIG" "/etc/filecue/filecue.toml"
  "FILECUE_LISTEN" (printf (contains ":" $host | ternary "[%s]:%d" "%s:%d") $host (int .Values.listen.port))
-}}
{{- if not .Values.state.existingSecret -}}
  {{- $_ := set $variables "FILECUE_STATE" "/var/lib/filecue/filecue.db" -}}
{{- end -}}
{{- if .Values.secrets -}}
  {{- $_ := set $variables "FILECUE_SECRETS_DIR" "/etc/filecue-secrets" -}}
{{- end -}}
{{- range $key, $value := omit .Values.settings "history" -}}
  {{- $_ := set $variables (printf "FILECUE_%s" (upper $key)) (include "filecue.text" $value) -}}
{{- end -}}
{{- toJson $variables -}}
{{- end -}}

{{/* As JSON, the namespaces in which the pod's own account makes Jobs, each with the CronJobs that it reads there. */}}
{{- define "filecue.jobNamespaces" -}}
{{- $found := deepCopy .Values.rbac.namespaces -}}
{{- range .Values.jobs -}}
  {{- $action := get (. | default dict) "kubernetes" -}}
  {{- if and $action (not $action.kubeconfig) -}}
    {{- $manifest := $action.manifest | default dict -}}
    {{- if kindIs "string" $manifest -}}
      {{- $manifest = fromYaml $manifest -}}
    {{- end -}}
    {{- $namespace := $action.namespace | default ($manifest.metadata).namespace | default $.Release.Namespace | toString -}}
    {{- $cronjobs := append (get $found $namespace | default list) $action.cronjob -}}
    {{- $_ := set $found $namespace ($cronjobs | compact | uniq | sortAlpha) -}}
  {{- end -}}
{{- end -}}
{{- toJson $found -}}
{{- end -}}

{{/* Mistakes that the schema can't see, and that would otherwise show only as a pod that crashes. */}}
{{- define "filecue.check" -}}
{{- $values := .Values -}}
{{- $ours := include "filecue.variables" . | fromJson -}}
{{- $hasTriggers := or $values.triggers $values.envFrom $values.secrets -}}
{{- $hasAccess := or $values.rbac.create $values.serviceAccount.mountToken $values.envFrom $values.secrets -}}
{{- if and (gt (int $values.replicas) 1) (not $values.state.existingSecret) -}}
  {{- fail "replicas: a SQLite state has one owner; for more, set state.existingSecret to a Secret with a PostgreSQL URL" -}}
{{- end -}}
{{- if and $values.state.existingSecret $values.state.existingClaim -}}
  {{- fail "state: existingSecret is for PostgreSQL and existingClaim for SQLite; remove one" -}}
{{- end -}}
{{- range $values.env -}}
  {{- if or (hasKey $ours .name) (eq .name "FILECUE_STATE") -}}
    {{- fail (printf "env: the chart sets %s; use the values settings, listen, state or secrets" .name) -}}
  {{- end -}}
  {{- $hasTriggers = or $hasTriggers (hasPrefix "FILECUE_TRIGGERS" .name) -}}
  {{- $hasAccess = or $hasAccess (hasSuffix "KUBECONFIG" .name) -}}
{{- end -}}
{{- if not $hasTriggers -}}
  {{- fail "triggers: there are none; add one, as in docs/kubernetes.md" -}}
{{- end -}}
{{- if and (include "filecue.jobNamespaces" . | fromJson) (not $hasAccess) -}}
  {{- fail "jobs: a kubernetes job has no way into the cluster; set rbac.create, or serviceAccount.mountToken if you grant the rights yourself" -}}
{{- end -}}
{{- $taken := list "/etc/filecue" "/etc/filecue-secrets" "/var/lib/filecue" "/tmp" -}}
{{- range $name, $volume := $values.volumes -}}
  {{- if has (clean $volume.mountPath) $taken -}}
    {{- fail (printf "volumes.%s.mountPath: %s is taken; choose another folder" $name $volume.mountPath) -}}
  {{- end -}}
  {{- if ne 1 (omit $volume "mountPath" "readOnly" "subPath" "mountPropagation" | len) -}}
    {{- fail (printf "volumes.%s: needs exactly one source, like persistentVolumeClaim: {claimName: NAME}" $name) -}}
  {{- end -}}
  {{- $taken = append $taken (clean $volume.mountPath) -}}
{{- end -}}
{{- end -}}
