"""The campaign's job, as a command or a function. It reads what it was given and says so in `attempts.jsonl`.

A file with `flaky` in its name fails its first attempt, and one with `bad` fails them all.
"""

import fcntl
import hashlib
import json
import os
import sys
import time
import zlib


def _digests(path):
    if os.path.isdir(path):
        return [digest for name in os.listdir(path) for digest in _digests(os.path.join(path, name))]
    with open(path, "rb") as file:
        return [hashlib.sha256(file.read()).hexdigest()]


def _look(file):
    """`read` is None for what can't be read, as on a mount that has just been lost."""
    seen = {"name": file["relative"], "event": file["event"], "given": file["sha256"], "read": []}
    if file["event"] in ("created", "modified"):
        try:
            seen["read"] = [digest for each in [file, *file.get("companions", ())] for digest in _digests(each["path"])]
        except OSError:
            seen["read"] = None
    return seen


def _is_alone(locks, run_id):
    try:
        fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(run_id.replace("-", "")[-15:], 16))
    except OSError:
        return False
    return True


def _say(journal, **line):
    # A kill can cut a write short, which must not spoil the next job's line.
    journal.write(f"\n{json.dumps(line)}\n".encode())


def _succeeds(run):
    with open("attempts.jsonl", "ab", buffering=0) as journal, open("attempts.locks", "ab") as locks:
        about = {"run": run["id"], "attempt": run["attempt"], "job": run["job"]}
        alone = _is_alone(locks, run["id"])
        files = [_look(file) for file in run["files"]]
        _say(journal, **about, alone=alone, files=files)
        # Long enough for kills to hit, and now and then for the next service to find it still running.
        luck = zlib.crc32(f"{run['id']}{run['attempt']}".encode()) % 100
        time.sleep(1.0 if luck < 2 else luck / 2000)
        names = " ".join(file["name"] for file in files)
        if "bad" in names or ("flaky" in names and run["attempt"] == 1) or any(f["read"] is None for f in files):
            return False
        _say(journal, **about, succeeded=True)
        return True


def work(run):
    if not _succeeds(run):
        raise RuntimeError("the job says no")


if __name__ == "__main__":
    sys.exit(not _succeeds(json.load(sys.stdin)))
