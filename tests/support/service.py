"""The real process, driven from outside as a user would."""

import copy
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from tests.support import forking

SETTLE = 0.2
# A script that runs until `Filecue.release` is called.
HOLD = "while [ ! -e go ]; do sleep 0.02; done"
RECORDER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("recorder.py"))]

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(condition, timeout=30):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items() if item is not None) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def json_lines(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text[: text.rfind("\n") + 1].splitlines()]


def has_ended(pid):
    return subprocess.run(["ps", "-o", "stat=", pid], capture_output=True).stdout[:1] in (b"", b"Z")


def parent_of(pid):
    return int(subprocess.check_output(["ps", "-o", "ppid=", str(pid)]))


def shell(script, **keys):
    """A job that starts much faster than the recorder. It runs in the installation's home."""
    return {"command": ["sh", "-c", script]} | keys


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("FILECUE_")}


class Filecue:
    """One installation in `home`. By default trigger `t` watches `in/` and starts job `j`, the recorder."""

    def __init__(self, home):
        self.home = home
        self.inbox = home / "in"
        self.inbox.mkdir()
        self.config = home / "filecue.toml"
        self.state = home / "filecue.db"
        self.command = [sys.executable, "-m", "filecue"]
        self.env = clean_environment()
        self.process = None
        self.url = None
        # Otherwise an unexpected error in its log fails the test.
        self.tolerates_errors = False
        self._log = home / "log.jsonl"
        self._record = home / "record.jsonl"
        self.configure()

    def use(self, url):
        """Keep the state in PostgreSQL."""
        self.url = url
        self.env |= {"FILECUE_STATE": url, "FILECUE_LEASE": "6s", "FILECUE_OUTAGE_GRACE": "2s"}
        return self

    def replica(self, name):
        """Another process on the same home, config and state, with a log of its own."""
        other = copy.copy(self)
        other.env, other.process, other._log = dict(self.env), None, self.home / f"{name}.jsonl"
        return other

    def query(self, sql):
        """The state's rows."""
        if self.url:
            from tests.support.postgres import query

            return query(self.url, sql)
        with closing(sqlite3.connect(self.state)) as state, state:
            return state.execute(sql).fetchall()

    def recorder(self, then=":", **keys):
        """A job that records its run and then runs a shell script."""
        env = {"RECORD": self._record, "THEN": then} | keys.pop("env", {})
        return {"command": RECORDER + keys.pop("args", []), "env": env} | keys

    def trigger(self, **keys):
        return {"path": self.inbox, "job": "j", "settle": SETTLE} | keys

    def configure(self, job=None, top=None, **trigger):
        """`top` holds top-level keys, and may replace all `triggers` or `jobs`."""
        settings = {
            "listen": "127.0.0.1:0",
            "triggers": {"t": self.trigger(**trigger)},
            "jobs": {"j": job or self.recorder()},
        } | (top or {})
        self.config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
        return self

    def configure_each(self, triggers, jobs, **top):
        """Many cases for one start: each trigger watches the folder of its own name, with no guard window."""
        for name in triggers:
            (self.home / name).mkdir(exist_ok=True)
        triggers = {name: self.trigger(path=name, settle=0) | keys for name, keys in triggers.items()}
        return self.configure(top={"triggers": triggers, "jobs": jobs} | top)

    def put(self, *paths, content="data"):
        """Files below `home`, each whole at once."""
        for path in paths:
            (self.home / path).parent.mkdir(parents=True, exist_ok=True)
            (self.home / ".staged").write_text(content)
            (self.home / ".staged").rename(self.home / path)

    def reload(self):
        before = self.metric("reloads_total", outcome="succeeded")
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.metric("reloads_total", outcome="succeeded") > before)

    def deliver(self, *names):
        """Each file holds its own name."""
        for name in names:
            (self.inbox / name).write_text(name)

    def release(self):
        (self.home / "go").touch()

    def spawn(self, *arguments):
        with self._log.open("ab") as log:
            self.process = self._launch(arguments or ("run", "--config", self.config), self.home, log, log)

    def _launch(self, arguments, cwd, stdout, stderr):
        if forking.can_fork(self.command, self.env):
            return forking.Forked(self.command, arguments, self.env, cwd, stdout, stderr)
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        return subprocess.Popen([*self.command, *arguments], env=self.env, cwd=cwd, **streams)

    def start(self, *arguments):
        """Returns when it is ready."""
        before = len(self.log("started"))
        self.spawn(*arguments)
        wait_for(lambda: len(self.log("started")) > before or self.process.poll() is not None)
        assert self.process.poll() is None
        wait_for(lambda: self.get("/readyz")[0] == 200)
        return self

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(30) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def cli(self, *arguments, cwd=None):
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            process = self._launch(arguments, cwd or os.getcwd(), stdout, stderr)
            try:
                status = process.wait(120)
            finally:
                process.kill()
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())

    def refusal(self, *arguments):
        """What it says as it exits with status 2."""
        result = self.cli(*arguments or ("run", "--config", self.config))
        assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr
        return result.stderr

    def once(self):
        """The exit status of `run --once`."""
        self.spawn("run", "--once", "--config", self.config)
        return self.process.wait(120)

    def log(self, event=None):
        return [line for line in json_lines(self._log) if event in (None, line["event"])]

    def wait_log(self, event, count=1, timeout=30):
        wait_for(lambda: len(self.log(event)) >= count, timeout)
        return self.log(event)

    def request(self, method, path, headers=None, body=None):
        """The reply's status, headers and text."""
        url = f"http://{self.log('started')[-1]['listen']}{path}"
        try:
            reply = _http.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=10)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.headers, reply.read().decode()

    def get(self, path):
        status, _, text = self.request("GET", path)
        return status, text

    @property
    def token(self):
        if "FILECUE_API_TOKEN" in self.env:
            return self.env["FILECUE_API_TOKEN"]
        if self.url:
            return self.query("SELECT token FROM format")[0][0]
        return Path(f"{self.state}-work/api-token").read_text().strip()

    def api(self, method, path, /, status=200, **query):
        """The JSON of a reply from below `/api/v1`, which must have this status."""
        target = f"/api/v1{path}?{urlencode(query, errors='surrogateescape')}"
        answered, _, text = self.request(method, target, {"Authorization": f"Bearer {self.token}"})
        assert answered == status, text
        return json.loads(text)

    def runs(self, **filters):
        """The oldest first."""
        return self.api("GET", "/runs", limit=500, **filters)["runs"][::-1]

    def wait_runs(self, trigger, *states):
        """The trigger's runs, once they are in just these states and no file of theirs is on its way."""
        runs = []

        def reached():
            runs[:] = self.runs(trigger=trigger)
            moving = self.query("SELECT 1 FROM intents WHERE reason IS NULL AND state <> 'placing' LIMIT 1")
            return tuple(run["state"] for run in runs) == states and not moving

        try:
            wait_for(reached)
        except AssertionError:
            raise AssertionError(f"the runs of {trigger} are not {states}: {runs}") from None
        return self.runs(trigger=trigger)

    def operate(self, *arguments, status=0):
        """What a command prints for this installation. It must exit with this status."""
        result = self.cli(*arguments, "--config", self.config, cwd=self.home)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"filecue_{name}" and labels.items() <= s.labels.items())

    def attempts(self, phase="start"):
        return [record for record in json_lines(self._record) if record["phase"] == phase]

    def wait_attempts(self, count, phase="start", timeout=30):
        wait_for(lambda: len(self.attempts(phase)) >= count, timeout)
        return self.attempts(phase)

    def seen(self):
        """(event, relative path, content) of each file of each attempt, in order of start."""
        return [(f["event"], f["relative"], f["content"]) for attempt in self.attempts() for f in attempt["files"]]

    def given(self):
        """The content of each file that the recorder was given."""
        return [content for _, _, content in self.seen()]

    def ran(self):
        """The paths that jobs have appended to `ran`."""
        return sorted((self.home / "ran").read_text().replace(f"{self.home}/", "").split())

    def wait_passes(self, count=2, **labels):
        """Needs a short `poll`."""
        before = self.metric("scans_total", kind="full", **labels)
        wait_for(lambda: self.metric("scans_total", kind="full", **labels) >= before + count)

    def wait_idle(self):
        """Until nothing has been settling or open for several looks in a row."""

        def idle():
            time.sleep(0.05)
            return (
                self.metric("files_settling") + self.metric("runs_open") - self.metric("runs_open", state="held") == 0
            )

        wait_for(lambda: all(idle() for _ in range(4)), 60)

    def close(self):
        """Ends all that it started, and shows the log if the test failed."""
        if self.process and self.process.poll() is None:
            self.kill()
        self.release()
        ended = {attempt["pid"] for attempt in self.attempts("end")}
        for pid in {attempt["pid"] for attempt in self.attempts()} - ended:
            with suppress(OSError):
                if b"recorder.py" in subprocess.run(["ps", "-ww", "-o", "args=", str(pid)], capture_output=True).stdout:
                    os.killpg(pid, signal.SIGKILL)
        text = self._log.read_text() if self._log.exists() else ""
        print(text[-8000:])
        assert all(line.startswith("{") for line in text.splitlines()), "something crashed"
        assert self.tolerates_errors or '"event":"unexpected_error"' not in text, "there was an unexpected error"
