"""The `kubernetes` action: a Job for each attempt. `api` is the one module that speaks to the cluster."""
