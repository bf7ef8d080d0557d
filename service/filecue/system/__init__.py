"""What every layer above shares of the process: clocks, threads, mounts, logs and metrics."""
