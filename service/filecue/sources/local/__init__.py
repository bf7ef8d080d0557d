"""Folders on this machine's mounts. `source` is the asynchronous face; the other modules block."""
