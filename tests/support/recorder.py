"""A job that records what it was given, then runs the shell script in $THEN, if there is one.

It appends a line of JSON to $RECORD when it starts, and another when it ends.
"""

import json
import os
import sys
import time


def content(path):
    try:
        with open(path, "rb") as file:
            return file.read().decode("latin-1")
    except OSError:
        return None


def append(**record):
    descriptor = os.open(os.environ["RECORD"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.write(descriptor, json.dumps({**record, "time": time.monotonic(), "pid": os.getpid()}).encode() + b"\n")


run = json.load(sys.stdin)
for file in run["files"]:
    file["content"] = content(file["path"])
append(phase="start", **run, argv=sys.argv[1:], env=dict(os.environ), cwd=os.getcwd())
status = os.waitstatus_to_exitcode(os.system(os.environ.get("THEN", ":")))
append(phase="end", id=run["id"], attempt=run["attempt"], status=status)
sys.exit(status)
