"""HTTP: the probes and the metrics."""
