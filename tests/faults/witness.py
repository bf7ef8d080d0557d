"""The campaign's job, as a command or a function. It reads what it was given and says so in `attempts.jsonl`.

The word after the number in a file's name, its mood, says what else the job does:

    flaky    Fails its first attempt
    bad      Fails every attempt
    early    Fails until another run has booked the same bytes
    hangs    Hangs in its first attempt
    forks    Starts a child in another process group in its first attempt, and then hangs or fails
    renames  Renames the file, and renames it back
    changes  Appends to the file
    removes  Removes the file
    beside   Writes a receipt beside the file
    spoils   Overwrites or removes the file, which is a download, in every attempt, and fails the first
"""

import fcntl
import hashlib
import json
import os
import re
import signal
import sys
import time
import zlib

# What a job appends. No delivery ends in it, so a changed file still shows which delivery it was.
MARK = b"+"
RECEIPT = ".receipt"
ASIDE = ".tmp"
# Longer than the job's timeout. Whatever the service fails to end goes by itself after this time.
_HANG_SECONDS = 30


def fingerprint(content):
    """Return the SHA-256 of the content as it was delivered."""
    return hashlib.sha256(content.rstrip(MARK)).hexdigest()


def mood_of(name):
    found = re.search(r"\d{6}([a-z]+)", name)
    return found[1] if found else ""


def _files_at(path):
    """List the file, or all files in the folder."""
    if os.path.isdir(path):
        return [file for name in sorted(os.listdir(path)) for file in _files_at(os.path.join(path, name))]
    return [path]


def _content(path):
    with open(path, "rb") as file:
        return file.read()


def _look(file):
    """Describe one file of the run. `read` is None for what can't be read, as on a mount that has just been lost."""
    members = [file, *file.get("companions", ())]
    seen = {"name": file["relative"].rstrip("/"), "event": file["event"], "size": file["size"], "read": []}
    seen["given"] = [member["sha256"] for member in members if member["sha256"]]
    if file["event"] in ("created", "modified"):
        try:
            seen["read"] = [fingerprint(_content(path)) for member in members for path in _files_at(member["path"])]
        except OSError:
            seen["read"] = None
    return seen


def _takes(lock):
    """Lock the file if no other process holds it. A child inherits the lock, and keeps it until it ends."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


class _Attempt:
    def __init__(self, run, journal):
        self._run = run
        self._journal = journal
        self._luck = zlib.crc32(f"{run['id']}{run['attempt']}".encode())

    def say(self, **line):
        run = self._run
        line |= {"run": run["id"], "attempt": run["attempt"], "job": run["job"], "time": time.monotonic()}
        # A kill can cut a write short, which must not spoil the next job's line.
        self._journal.write(f"\n{json.dumps(line)}\n".encode())

    def succeeds(self, *, alone):
        files = self._run["files"]
        self.say(began=[file["relative"].rstrip("/") for file in files], alone=alone)
        # Until here TERM was ignored, so that even an attempt that is cancelled at once says that it began.
        if signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # A sender that waits for the line above has this long to put other bytes behind the path.
        time.sleep(self._luck % 3 * 0.015)
        seen = [_look(file) for file in files]
        self.say(files=seen)
        # Long enough for kills to hit, and now and then for the next service to find it still running.
        percentile = self._luck % 100
        time.sleep(1.0 if percentile < 2 else percentile / 2000)
        if any(file["read"] is None for file in seen):
            return False
        arrivals = [file for file in files if file["event"] in ("created", "modified")]
        if not all(self._accepts(file) for file in arrivals):
            return False
        try:
            for file in arrivals:
                self._meddle(file)
        except OSError:
            return False
        self.say(succeeded=True)
        return True

    def _accepts(self, file):
        mood = mood_of(file["relative"])
        if mood == "early":
            return self._is_in_time(file["sha256"])
        if mood == "spoils":
            self._spoil(_files_at(file["path"])[-1])
        if self._run["attempt"] > 1:
            return mood != "bad"
        if mood == "forks":
            self._fork()
        if mood == "hangs" or (mood == "forks" and self._luck % 4):
            time.sleep(_HANG_SECONDS)
        return mood not in ("bad", "flaky", "hangs", "forks", "spoils")

    def _spoil(self, path):
        """Damage the job's own copy. It isn't announced, since no other attempt may notice it."""
        if self._luck % 3:
            with open(path, "r+b") as copy:
                copy.write(b"spoilt")
        else:
            os.unlink(path)

    def _is_in_time(self, digest):
        """Refuse the first run of these bytes until a later one has booked them. A retry then books them again."""
        first, booked = f"witness/{digest}.first", f"witness/{digest}.booked"
        if not os.path.islink(first):
            os.symlink(self._run["id"], first)
        if os.readlink(first) != self._run["id"]:
            open(booked, "wb").close()
        return os.path.exists(booked)

    def _fork(self):
        if os.fork() == 0:
            try:
                if self._luck % 5 < 2:
                    os.setsid()
                else:
                    os.setpgid(0, 0)
                time.sleep(_HANG_SECONDS)
            finally:
                os._exit(0)
        # Give the child time to leave the group.
        time.sleep(0.05)

    def _meddle(self, file):
        """Do what the mood asks to the file, or to a folder's last file. Each change is announced before it is made."""
        mood = mood_of(file["relative"])
        if mood == "beside":
            self._write_receipt(file["path"].rstrip("/"))
        if mood not in ("renames", "changes", "removes"):
            return
        path = _files_at(file["path"])[-1]
        content = _content(path)
        if mood == "renames":
            self.say(renames=fingerprint(content))
            os.rename(path, path + ASIDE)
            time.sleep(0.02)
            os.rename(path + ASIDE, path)
        elif mood == "changes":
            self.say(changes=fingerprint(content), to=hashlib.sha256(content + MARK).hexdigest())
            with open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as changed:
                changed.write(MARK)
                # Otherwise a power cut could leave a zero in place of the mark, by the job's own fault.
                changed.flush()
                os.fsync(changed.fileno())
        elif self._run["attempt"] == 1:
            self.say(removes=fingerprint(content))
            os.unlink(path)

    def _write_receipt(self, path):
        token = os.urandom(6).hex()
        with open(f"{path}.{token}{RECEIPT}", "wb") as receipt:
            os.fsync(receipt.fileno())
        self.say(receipt=token)


def _succeeds(run):
    os.makedirs("witness", exist_ok=True)
    with open("attempts.jsonl", "ab", buffering=0) as journal:
        attempt = _Attempt(run, journal)
        if "notices" in run:
            attempt.say(stuck=[notice["path"] for notice in run["notices"] if notice["event"] == "stuck"])
            return True
        with open(f"witness/{run['id']}.lock", "ab") as lock:
            return attempt.succeeds(alone=_takes(lock))


def work(run):
    if not _succeeds(run):
        raise RuntimeError("the job says no")


if __name__ == "__main__":
    sys.exit(not _succeeds(json.load(sys.stdin)))
