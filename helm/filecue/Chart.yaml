apiVersion: v2
name: filecue
description: Starts jobs when files arrive, change or vanish, and keeps a durable record of each run.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.29.0-0"
