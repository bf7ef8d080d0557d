# Every part of the chart, and values that are easily bent on their way to TOML.
image: {repository: filecue}
imagePullSecrets: [{name: pull}]
settings: {shutdown_grace: 1m30.5s, history: 2592000, log_level: debug, resume_runs: true}
triggers:
  orders:
    path: /data/in
    job: load
    settle: 0.2
    on_success: {move: "/data/done/{{ now.strftime('%Y') }}"}
  bank:
    path: /data/bank
    job: [report, pack]
    patterns: ["statement_{{ now.strftime('%Y%m%d') }}.xml"]
    min_size: 10000000000
    max_age: null
    calendar: {holidays: XECB, skip: [2027-12-24]}
    windows:
      - {days: mon-fri, from: "06:00", to: "18:00"}
      - days: sat
        from: 08:00
        to: 12:30
  slow: {path: /data/slow, job: count, poll: 2h}
jobs:
  load:
    command: [./load.sh, "{{ file.path }}"]
    concurrency: 4
    max_output: 1048576
    params:
      ratio: 0.25
      count: 3
      flag: false
      digits: "007"
      empty: {}
      nested: [[1, 2], {a: []}]
      "a.b c": "\"quoted\" \\ <&> é 😀 \t \x7f \x01\nline\n"
  count: {python: "tasks:count"}
  report:
    kubernetes: {cronjob: nightly, namespace: reports}
  pack:
    kubernetes:
      manifest: |
        metadata: {namespace: packing}
        spec:
          template:
            spec:
              containers: [{name: pack, image: pack, args: ["{{ file.path }}"]}]
files:
  load.sh: |
    #!/bin/sh
    echo "$GREETING $PASSWORD" > "$1.out.tmp"
  tasks.py: |
    def count(run):
        pass
volumes:
  data:
    mountPath: /data
    persistentVolumeClaim: {claimName: orders}
  keys:
    mountPath: /keys
    readOnly: true
    secret: {secretName: keys}
env: [{name: GREETING, value: hello}]
envFrom: [{configMapRef: {name: more}}]
secrets: [passwords]
rbac: {create: true}
podLabels: {team: data}
nodeSelector: {disk: ssd}
tolerations: [{key: batch, operator: Exists}]
networkPolicy:
  enabled: true
  from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  limitEgress: true
  egress: [{ports: [{port: 443}]}]
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true}
