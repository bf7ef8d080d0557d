# docs/kubernetes.md describes each value.

image:
  # Required: where you pushed the image.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

# More than 1 needs state.existingSecret.
replicas: 1
# These three apply with state.existingSecret.
rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
disruptionBudget: {enabled: true, maxUnavailable: 1}
# One without a labelSelector counts this release's pods.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}

# As in filecue's TOML file, and reloaded without a restart. Helm leaves {{ file.path }} alone.
triggers: {}
#  orders:
#    path: /data/in
#    job: load
#    on_success: {move: /data/done}
jobs: {}
#  load:
#    command: [wc, -l, "{{ file.path }}"]
#    concurrency: 4

# filecue's top-level keys. Also: instance, resume_runs, history, lease, outage_grace, max_running, log_level, log_format.
settings:
  shutdown_grace: 25s

# Scripts and Python modules by name. They lie beside the config, in the jobs' working folder.
files: {}

# By name: a mountPath, perhaps readOnly, subPath and mountPropagation, and a volume source.
volumes: {}
#  data:
#    mountPath: /data
#    persistentVolumeClaim: {claimName: orders}

env: []
envFrom: []
# Names of Secrets whose keys are FILECUE_ variables. They are mounted, and reloaded when they change.
secrets: []

state:
  # For PostgreSQL: a Secret, and its key that holds the URL. There is then no state volume.
  existingSecret: ""
  secretKey: url
  # For SQLite. It must be a block volume or a local disk: filecue refuses NFS and the like.
  existingClaim: ""
  # The cluster's default if empty; "-" for none.
  storageClass: ""
  size: 1Gi
  # ReadWriteOncePod is stricter, and needs a CSI driver.
  accessMode: ReadWriteOnce
  # Keep the claim after `helm uninstall`.
  keep: true

listen:
  # "::" on an IPv6 cluster.
  host: 0.0.0.0
  port: 8080

rbac:
  # Grants what the `kubernetes` jobs above need, in their namespaces, and mounts the token.
  create: false
  # For jobs that are set by variables: the names of the CronJobs that they use, by namespace.
  namespaces: {}
serviceAccount:
  create: true
  name: ""
  annotations: {}
  # For rights that you grant yourself.
  mountToken: false

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Commands and Python jobs run in this container too.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
tmp:
  sizeLimit: 1Gi

probes:
  # A large state is checked, and perhaps migrated, at the start.
  startup: {periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 300}
  liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  readiness: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 2}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

networkPolicy:
  enabled: false
  # The peers that may reach the port, such as Prometheus.
  from: []
  # With true, only what `egress` lists is allowed out.
  limitEgress: false
  egress: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

prometheusRule:
  enabled: false
  labels: {}
  # Label matchers for this release's series. If empty, those that the ServiceMonitor gives them.
  selector: ""
  alertLabels: {}
  # Names of alerts to leave out.
  disabled: []
  # How long past its `poll` a trigger may go without a full pass.
  staleAfter: 30m
  # A smaller backlog never alerts.
  backlog: 100
