"""Wiring: `parts` builds what a config describes, and `service` runs it from start to signal."""
