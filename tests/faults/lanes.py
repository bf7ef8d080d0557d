"""The triggers under test. Each lane is one kind of traffic, with the trigger and jobs that take it.

Paths are relative to the installation's home. `disk/` is the local disk, whose power can be cut;
`small/` is a disk that can fill up; and `inbox/` and `share/` are mounts that can hang and go away. A path that begins
with the name of a server lies on that server, and its files are downloaded to `downloads/`, a disk that can both lose
its power and fill up.
"""

import sys
from pathlib import Path
from typing import NamedTuple

from tests.faults import witness
from tests.faults.conduct import TIMEOUT

SETTLE = 0.1
SHARES = ("inbox", "share")
DOWNLOADS = "downloads"
_IGNORING_TERM = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh"]
WITNESS = [*_IGNORING_TERM, sys.executable, "-I", "-S", str(Path(__file__).with_name("witness.py"))]
RENAMED = "_renamed"
_DONE_FILE = ["{{ file.name }}.done"]


class Lane(NamedTuple):
    # The trigger's keys.
    keys: dict
    # What its sender delivers: a `file`, a `set` with a done-file, a file with a `checksum`, or a `folder`.
    shape: str = "file"
    # Its share of the traffic. With none, it gets one delivery, before the start.
    weight: float = 1.0
    # The share of its deliveries that have one of its moods, which witness.py lists.
    moody: float = 0.3
    # The mood of that one delivery.
    only_mood: str = ""
    # The lane into whose source it moves its files.
    feeds: str | None = None
    is_python: bool = False
    jobs: int = 1
    has_timeout: bool = True
    # The name of the server that holds its folders.
    server: str | None = None
    # Its sender delivers a name again only once that is free, since its server can't dispose of just one version.
    awaits_free_name: bool = False
    # Its server removes each file that has been read.
    is_read_once: bool = False

    @property
    def is_remote(self):
        """filecue can't know of its writers."""
        return bool(self.server) or self.keys["path"].startswith(SHARES)

    @property
    def has_large_files(self):
        return bool(self.server) and self.keys.get("type") != "control"

    @property
    def is_listed(self):
        return self.keys.get("type") == "condition"

    @property
    def owns_files(self):
        return self.keys.get("on_success", "keep") != "keep"

    @property
    def moods(self):
        """A job may meddle only with a file that is its trigger's to dispose of, and that no later job needs."""
        if self.server:
            # The job has only a copy, with which it may do anything.
            if "on_failure" in self.keys:
                return ["bad"]
            return ["hangs", "forks"] if self.has_timeout else ["flaky", "spoils"]
        if "on_failure" in self.keys:
            return ["bad", "early"]
        may_meddle = self.owns_files and self.jobs == 1 and not self.feeds
        return ["flaky", "flaky", "hangs", "forks"] + (["renames", "changes", "removes", "beside"] * 2 * may_meddle)

    def ends_in(self, *, fails):
        disposal = self.keys.get("on_failure" if fails else "on_success", "keep")
        if isinstance(disposal, dict):
            return disposal["move"]
        return None if disposal == "delete" else self.keys.get("working_folder", self.keys["path"])


def _lane(path, then="keep", keys=None, **traits):
    on_success = {"move": then} if "/" in then else then
    return Lane({"path": path, "settle": SETTLE, "on_success": on_success} | (keys or {}), **traits)


def _condition(path, pattern, when, weight=0.0, **keys):
    keys |= {"type": "condition", "path": path, "patterns": [pattern], "check": "file_count", "when": when}
    return Lane(keys | {"poll": 0.5, "settle": SETTLE}, weight=weight)


_ALL_EVENTS = {"events": ["created", "modified", "deleted"], "patterns": ["*.dat"], "recursive": True}
_CONTROL = {"type": "control", "params": {"delivery": ""}}
_SET = {"patterns": ["*.dat"], "requires": ["{{ file.stem }}_*.page", *_DONE_FILE]}
_CHECKSUM = {"patterns": ["*.dat"], "checksum": "{{ file.name }}.sha256"}
_FOLDER = {"unit": "folder", "patterns": ["complete"]}

LOCAL_LANES = {
    "kept": _lane("disk/kept", keys=_ALL_EVENTS),
    "kept_afar": _lane("inbox", keys=_ALL_EVENTS),
    "moved": _lane("disk/moved", "disk/moved/done", {"recursive": True}, jobs=2),
    "copied": _lane("disk/copied", "small/copied", is_python=True),
    "sent_afar": _lane("disk/sent_afar", "share/sent"),
    "fetched": _lane("share/fetched", "small/fetched"),
    "deleted": _lane("disk/deleted", "delete"),
    "stamped": _lane("disk/stamped", "timestamp", {"compare": "metadata", "detect": "probe"}),
    "sorted": _lane("disk/sorted", "disk/good", {"on_failure": {"move": "small/failed"}}, moody=0.7),
    "claimed": _lane("disk/claimed", "disk/claimed_done", {"working_folder": "small/claimed"}),
    "scheduled": _lane("disk/scheduled", "disk/scheduled_done", {"cron": "*/2 * * * * ?"}, weight=0.5),
    "waves": _lane("disk/waves", "small/waves", {"batch": True}, weight=2),
    "batches": _lane("share/batches", "delete", {"batch": {"max_files": 3, "max_wait": 0.5}}, weight=2),
    "sets": _lane("share/sets", "disk/sets_done", _SET, shape="set"),
    "claimed_sets": _lane("disk/sets", "share/sets_done", _SET | {"working_folder": "small/sets"}, shape="set"),
    "checksums": _lane("share/checksums", "delete", _CHECKSUM | {"working_folder": "disk/summed"}, shape="checksum"),
    "folders": _lane("disk/folders", "small/folders", _FOLDER, shape="folder", weight=0.5),
    # Its job changes the file that it keeps, so it runs again and again for the whole campaign.
    "looped": _lane("disk/looped", weight=0, only_mood="changes"),
    "first_stage": _lane(
        "disk/first", "share/second", _CONTROL | {"working_folder": "disk/first_work"}, feeds="second_stage"
    ),
    "second_stage": _lane("share/second", "disk/signals", _CONTROL | {"working_folder": "share/work"}, weight=0),
    "each_change": _condition("share/counted", "*.dat", ">= 1", weight=0.3, changed=True),
    # This one must fire once in the whole campaign, and the next never, whatever happens to their mount.
    "risen": _condition("inbox", "*.flag", ">= 1"),
    "emptied": _condition("inbox", "*.flag", "== 0"),
}

# What a trigger on a server can do. Its folders lie side by side, so a target is given by its name alone.
_REMOTE_KINDS = {
    "kept": Lane({}, jobs=2),
    "deleted": Lane({"on_success": "delete"}),
    "moved": Lane({"on_success": {"move": "done"}, "recursive": True}, jobs=2),
    "hashed": Lane({"on_success": {"move": "done"}, "compare": "content"}, weight=0.5),
    "claimed": Lane({"on_success": {"move": "done"}, "working_folder": "work"}, is_python=True),
    "timed": Lane({"on_success": "delete"}, weight=0.5),
    "refused": Lane({"on_success": "delete", "on_failure": "keep"}, moody=0.5, weight=0.5),
    "batches": Lane({"on_success": "delete", "batch": {"max_files": 3, "max_wait": 0.5}}, weight=2),
    "sets": Lane(_SET | {"on_success": {"move": "done"}}, shape="set", weight=0.5),
    "checksums": Lane(_CHECKSUM | {"on_success": "delete", "working_folder": "work"}, shape="checksum"),
    "signals": Lane(_CONTROL | {"on_success": {"move": "done"}, "working_folder": "work"}, weight=0.5),
    "folders": Lane(_FOLDER | {"on_success": {"move": "done"}}, shape="folder", weight=0.5),
}


def _with_folders(keys, change):
    """Return a trigger's keys with each folder that they name passed through `change`."""
    folders = {key: change(keys[key]) for key in ("path", "working_folder") if key in keys}
    moves = {key: {"move": change(value["move"])} for key, value in keys.items() if _is_move(value)}
    return keys | folders | moves


def _is_move(value):
    return isinstance(value, dict) and "move" in value


def _lanes_on(server, kinds, **traits):
    def lane(kind):
        keys = {"path": "in", "poll": 1, "download_to": DOWNLOADS} | _REMOTE_KINDS[kind].keys
        if server.startswith("sftp"):
            # It is the least that SFTP allows.
            keys["settle"] = 1
        keys = _with_folders(keys, lambda folder: f"{server}/{kind}/{folder}")
        # After an outage so many jobs start at once that a busy machine would time out some which don't hang.
        return _REMOTE_KINDS[kind]._replace(keys=keys, server=server, has_timeout=kind == "timed", **traits)

    return {f"{server}_{kind}": lane(kind) for kind in kinds}


REMOTE_LANES = {
    **_lanes_on("sftp", _REMOTE_KINDS),
    # A bucket has no folders to move.
    **_lanes_on("s3", [kind for kind in _REMOTE_KINDS if kind != "folders"]),
    # servers.py says what is odd about the others.
    **_lanes_on("sftp_mailbox", ["kept", "deleted", "hashed", "batches"], awaits_free_name=True, is_read_once=True),
    **_lanes_on("sftp_cloud", ["deleted", "moved", "claimed"]),
    **_lanes_on("sftp_strict", ["deleted", "moved"], awaits_free_name=True),
    **_lanes_on("s3_clone", ["deleted", "moved", "claimed"]),
}
LANES = LOCAL_LANES | REMOTE_LANES
# These get no deliveries of their own.
UNSENT = ("second_stage", "emptied")
# What `--lanes` can choose, besides single lanes.
GROUPS = {"all": LANES, "local": LOCAL_LANES, "remote": REMOTE_LANES} | {
    server: {name: lane for name, lane in REMOTE_LANES.items() if lane.server == server}
    for server in dict.fromkeys(lane.server for lane in REMOTE_LANES.values())
}


def jobs_of(name):
    return [f"{name}_{number}" for number in range(LANES[name].jobs)]


def title(name, edit):
    """Return the name of a lane's trigger after this many edits."""
    is_renamed = edit % 4 == 3 and not LANES[name].is_listed and name != "scheduled"
    return f"{name}{RENAMED}" if is_renamed else name


def _trigger_keys(lane, servers):
    if not lane.server:
        return lane.keys
    server = servers[lane.server]
    return _with_folders(lane.keys, lambda folder: server.url(folder.partition("/")[2])) | server.keys


def settings(lanes, servers, edits):
    """`edits` counts how often each lane's trigger and jobs were edited, in ways that must change no result."""
    # No number of kills in a row is a job's fault here.
    tireless = {"retries": 1000, "backoff": 0.2, "max_interruptions": 1000}
    triggers, jobs = {}, {"notices": {"command": WITNESS} | tireless}
    for name, lane in lanes.items():
        edit = edits.get(name, 0)
        triggers[title(name, edit)] = _trigger_keys(lane, servers) | {
            "job": jobs_of(name),
            "exclude": [f"*.never{edit}", f"*{witness.RECEIPT}"],
            "notify": {"jobs": ["notices"], "on": ["stuck"], "digest": 1},
        }
        action = {"python": "witness:work"} if lane.is_python else {"command": WITNESS}
        # Where a failure is final, a timeout on a busy machine would fail a good file.
        limits = {"retries": 0} if "on_failure" in lane.keys else {"timeout": TIMEOUT if lane.has_timeout else None}
        for job in jobs_of(name):
            jobs[job] = action | tireless | limits | {"concurrency": (1 if lane.server else 2) + edit % 3}
    return {"triggers": triggers, "jobs": jobs}
