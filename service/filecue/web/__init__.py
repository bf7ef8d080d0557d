"""HTTP: the probes, the metrics, the API and the dashboard."""
