"""An installation that runs for long, with the lanes' triggers."""

import json
import os
import secrets
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.faults import lanes
from tests.support.service import Filecue, toml

_REFUSED_FOR_ROOM = b"its disk is full; make room on it"


def family(pid):
    """The process and its descendants."""
    found = [pid]
    for parent in found:
        # Processes and threads end while they are looked at.
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                with suppress(OSError):
                    found += map(int, Path(f"/proc/{parent}/task/{thread}/children").read_text().split())
    return found


def _read_proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def is_alive(pid):
    """A killed process keeps its files and locks until it is a zombie."""
    return _read_proc(pid, "stat").rpartition(b") ")[2][:1] not in (b"", b"Z")


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


class Installation(Filecue):
    """It reads each line of the log once, and keeps counts in place of lines."""

    def __init__(self, home, chosen=lanes.LOCAL_LANES, servers=None, **top):
        """`chosen` are the lanes that it has, and `servers` those that they need, by name."""
        super().__init__(home)
        self.lanes = chosen
        self._servers = servers or {}
        self.inbox.rmdir()
        self.env["FILECUE_API_TOKEN"] = secrets.token_hex(16)
        # Each process that this installation starts inherits it, and so is known when it has lost its parent.
        self.env["CAMPAIGN_INSTALLATION"] = secrets.token_hex(16)
        shutil.copy(Path(__file__).with_name("witness.py"), home)
        self._edits = Counter()
        self.events = Counter()
        self._noise = []
        self._was_refused = False
        self._top = {"listen": "127.0.0.1:0"} | top
        self._last = {}
        self._kept_downloads = set()
        self._read = 0
        self.write_config()

    def write_config(self, more=""):
        settings = self._top | lanes.settings(self.lanes, self._servers, self._edits)
        staged = self.config.with_suffix(".new")
        staged.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()) + more)
        staged.rename(self.config)

    def edit(self, chance):
        """Reload with some lanes changed, in ways that must change no result."""
        self._edits.update(chance.sample(list(self.lanes), chance.randint(1, len(self.lanes))))
        self.write_config()
        self.process.send_signal(signal.SIGHUP)

    def title(self, lane):
        """Return the name that the config now gives to a lane's trigger."""
        return lanes.title(lane, self._edits[lane])

    def launch_command(self, arguments, stdout, stderr):
        return self._launch([*arguments, "--config", self.config], self.home, stdout, stderr)

    def noise(self):
        """The lines of the log that are no record, such as a traceback's."""
        self.count("started")
        return self._noise

    def count(self, event):
        with suppress(FileNotFoundError), self._log.open("rb") as log:
            log.seek(self._read)
            for line in (line for line in log if line.endswith(b"\n")):
                self._read += len(line)
                try:
                    record = json.loads(line)
                    self._last[record["event"]] = record
                    self.events[record["event"]] += 1
                    if record["event"] == "download_kept" and "take it away" in record["reason"]:
                        self._kept_downloads.add(Path(record["path"]))
                    self._was_refused = self._was_refused and record["event"] != "started"
                except (ValueError, TypeError):
                    if _REFUSED_FOR_ROOM in line:
                        self._was_refused = True
                    else:
                        self._noise.append(line.decode(errors="replace").rstrip())
        return self.events[event]

    def take_kept_downloads_away(self):
        """Do as the warning `download_kept` says. A delivery that has had no run is still found to be lost."""
        self.count("download_kept")
        for path in self._kept_downloads:
            path.unlink(missing_ok=True)

    def log(self, event=None):
        """As many lines as there were, each of them the last."""
        return [self._last[event]] * times if (times := self.count(event)) else []

    def start_again_if_refused(self):
        """Say whether the start was refused for a full disk. If so, try again, as a supervisor would."""
        self.count("started")
        was_refused, self._was_refused = self._was_refused, False
        if was_refused:
            self.spawn()
        return was_refused

    def has_ended(self, seconds=0.0):
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is not None

    def _processes(self):
        """Find the service, and all that it and the services before it have started."""
        mark = f"CAMPAIGN_INSTALLATION={self.env['CAMPAIGN_INSTALLATION']}".encode()
        roots = [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and mark in _read_proc(pid, "environ")]
        if not self.has_ended():
            roots.append(self.process.pid)
        return {pid for root in roots for pid in family(root)}

    def kill_everything(self):
        """Kill the service and all jobs, as when its container is killed. Returns their process ids."""
        # They are all stopped first, so that none sees another die.
        stopped = set()
        while found := self._processes() - stopped:
            _signal(found, signal.SIGSTOP)
            stopped |= found
        _signal(stopped, signal.SIGKILL)
        return stopped

    def end(self):
        if self.process:
            self.kill_everything()
            self.has_ended(10)
