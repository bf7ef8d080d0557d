"""Runs and attempts: what a job is given, and what follows from how it ended."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from filecue.rules import delays, names
from filecue.rules.crashes import Crashes
from filecue.rules.values import Event, Fingerprint

Outcome = Literal["succeeded", "failed", "superseded", "vanished", "skipped", "cancelled"]
REPORTS = ("missed", "notice")
OPEN_STATES = ("gathering", "delayed", "waiting", "held", "running")
# `return` is no choice of a config: it puts back a file that has been taken aside and is to be kept.
DisposalKind = Literal["delete", "timestamp", "move", "return"]

_EPOCH = datetime.fromtimestamp(0, UTC)


# In a run's detail: where its attempt runs, if that is elsewhere.
WHEREABOUTS = "whereabouts"
# In a run's detail: how its attempt has ended, while its trigger is not there to say what follows.
KEPT_RESULT = "result"

# companion: it travels with its lead. folder: a marker that stands for its folder. inside: it lies in that folder.
# matched: it met a condition, and is only named to the job. None is a file in its own right.
Role = Literal["companion", "folder", "inside", "matched"]


class RunFile(NamedTuple):
    # Where it arrived in the source.
    relative: str
    event: Event | Literal["matched"]
    given: Fingerprint
    role: Role | None = None
    # For each member of a set, the path of the file that leads it.
    lead: str | None = None
    # Once it has been claimed: the working folder, and its path there. A file that has been taken aside has no root,
    # since its hidden folder lies in the source.
    root: str | None = None
    claimed_as: str | None = None
    # The length of the dated folder, with its slash, that `relative` starts with.
    dated: int = 0

    @property
    def is_lead(self) -> bool:
        return self.role not in ("companion", "inside")

    @property
    def is_claimed(self) -> bool:
        """It has left the place where it arrived, so no sender can put other bytes behind its path."""
        return self.claimed_as is not None

    @property
    def is_aside(self) -> bool:
        """It has been claimed into a hidden folder of its source."""
        return self.claimed_as is not None and self.root is None

    @property
    def is_handed_over(self) -> bool:
        """The job gets its path, and can expect to find it there."""
        return self.event != "deleted" and self.role not in ("inside", "matched")

    @property
    def subject(self) -> str:
        """What the job is given, as it was in the source. A folder's path ends in `/`."""
        return subject_of(self.relative, self.role)

    @property
    def shown(self) -> str:
        """Its relative path for jobs and moves, which starts below a dated folder."""
        return self.subject[self.dated :].rstrip("/")

    @property
    def present(self) -> str:
        return self.claimed_as or self.subject


def is_id(text: str) -> bool:
    """Say whether this has the form of a run's id."""
    return bool(re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text))


def time_of(id_: str) -> float:
    """Return the wall time at which a run or an intent got this id."""
    return int(id_[:13].replace("-", ""), 16) / 1000


def subject_of(path: str, role: str | None) -> str:
    return names.split(path)[0] + "/" if role == "folder" else path


class Run(NamedTuple):
    """A run that has been claimed; `attempt` is the number of the attempt that it is on."""

    key: int
    id: str
    firing: int
    source: int
    job: str
    attempt: int
    failures: int
    # Its last attempt was cut off.
    interrupted: bool
    batch: str | None
    # What held it back last time, and since when.
    obstacle: str | None
    obstructed: float | None
    # An operator has asked to cancel it, at a moment when it couldn't end.
    cancelling: bool
    # The firing's jobs that have already succeeded.
    done: tuple[str, ...]
    # What the firing has found out: a control file's `params`, a condition's `measured`, or a `problem`.
    # A run with no files has its `event`, and perhaps what was `missed`.
    detail: Mapping[str, Any]
    files: tuple[RunFile, ...]
    crashes: Crashes | None = None

    @property
    def has_begun(self) -> bool:
        """A job has already had its files."""
        return self.attempt > 1 or bool(self.done)

    @property
    def whole_since(self) -> float | None:
        """A wall time at which all of its files were whole. A batch has none, since files join it later."""
        return None if self.batch else time_of(self.id)

    def with_files(self, changed: Sequence[RunFile]) -> "Run":
        """Return the run with these files in place of those that arrived under the same paths."""
        by_path = {file.relative: file for file in changed}
        return self._replace(files=tuple(by_path.get(file.relative, file) for file in self.files))

    def as_arrived(self) -> "Run":
        """Return the run as if none of its files had been taken aside."""
        files = tuple(file._replace(claimed_as=None) if file.is_aside else file for file in self.files)
        return self._replace(files=files)

    @property
    def is_report(self) -> bool:
        """It tells of its source, so it goes on while the source's other runs are held."""
        return self.detail.get("event") in REPORTS


class Result(NamedTuple):
    """How an attempt ended. `unreachable` means that the job never got the chance to answer."""

    outcome: Literal["succeeded", "failed", "unreachable", "interrupted", "cancelled"]
    detail: str = ""
    output: bytes = b""
    # The destination has asked not to be tried again for so long.
    wait: float = 0.0
    # The job ended so by itself, whatever it was told afterwards.
    final: bool = False
    # It was sent and not answered, so it may have been acted on.
    in_doubt: bool = False
    # The destination is there, and puts off only this run.
    alone: bool = False

    def redacted(self, redact: Callable[[str], str]) -> "Result":
        if not (self.output or self.detail):
            return self
        return self._replace(detail=redact(self.detail), output=names.to_bytes(redact(names.from_bytes(self.output))))


class Batching(NamedTuple):
    """How files share runs."""

    max_files: int
    max_wait: float = 0.0
    # The files' paths must fit into one environment variable, a line each.
    in_environment: bool = False
    # A batch with room left waits for the source's earlier runs.
    follow_up: bool = False
    # The run's JSON must fit into one as well.
    as_json: bool = False

    def weight(self, path: bytes) -> int:
        """How much of a batch's `BATCH_BYTES` this absolute path takes."""
        if not self.in_environment:
            return 0
        if b"\n" in path:
            return BATCH_BYTES
        return 2 * len(json.dumps(names.from_bytes(path))) + _JSON_FOR_A_FILE if self.as_json else len(path) + 1


# Linux takes 128 KiB in one environment variable.
BATCH_BYTES = 120_000
BATCH_FILES = 50_000
_JSON_FOR_A_FILE = 220


def retry_in(run: Run, result: Result, retries: int, backoff: float, jitter: float) -> float | None:
    """The wait before the next attempt, or None if the run ends with this one."""
    if result.outcome == "interrupted":
        # After a crash it goes on at once, so that a suspect gets its turn before other runs have begun.
        was_crash = run.crashes is not None and run.crashes.attempt == run.attempt
        return 1.0 if run.interrupted and not was_crash else 0.0
    if result.outcome == "failed" and run.failures < retries:
        return delays.backoff(backoff, run.failures + 1, jitter)
    return None


def next_job(jobs: Sequence[str], done: Sequence[str], renamed: Mapping[str, str]) -> str | None:
    """Return the first job that the files have yet to go through, under its present name or an earlier one."""
    behind = {renamed.get(job, job) for job in done}
    return next((job for job in jobs if job not in behind), None)


def renamed_jobs(known: Mapping[str, str], before: Sequence[str], now: Sequence[str]) -> dict[str, str]:
    """Return the present name for each earlier one, after an edit of a trigger's jobs. `known` is from earlier edits.

    A job counts as renamed if a new name has taken its place in a list of the same length.
    """
    pairs = zip(before, now, strict=True) if len(before) == len(now) else ()
    latest = {old: new for old, new in pairs if old not in now and new not in before}
    earlier = {old: latest.get(new, new) for old, new in known.items() if old not in now}
    return earlier | latest


def describe(run: Run, trigger: str, root: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """The run as every action carries it."""
    files = {file.relative: _describe_file(file, root, run.id) for file in run.files if file.is_lead}
    for file in run.files:
        if file.role == "companion":
            files[file.lead or ""].setdefault("companions", []).append(_describe_file(file, root, run.id))
    if "measured" in run.detail:
        # A condition's firing lists the positions of the files that may still be growing.
        unsettled = set(run.detail.get("unsettled", ()))
        for position, described in enumerate(files.values()):
            described["settled"] = position not in unsettled
    return {
        "id": run.id,
        "trigger": trigger,
        "job": run.job,
        "attempt": run.attempt,
        "params": params,
        "files": list(files.values()),
        **run.detail.get("measured", {}),
        **{key: run.detail[key] for key in ("event", "missed", "notices", "to") if key in run.detail},
    }


def _describe_file(file: RunFile, root: str, run_id: str) -> dict[str, Any]:
    version = file.given.version
    return {
        "path": f"{(file.root or root).rstrip('/')}/{file.present}".rstrip("/"),
        "relative": file.shown,
        "event": file.event,
        "size": version.size if version.has_size else None,
        # For a file whose server states no time, that of its run stands in.
        "modified": _timestamp(version.mtime // 10**9 if version.has_mtime else int(time_of(run_id))),
        "sha256": None if file.role == "folder" else file.given.sha256,
    }


@lru_cache(maxsize=16)
def _timestamp(seconds: int) -> str:
    # Some file systems store times that `datetime` can't.
    seconds = min(max(seconds, -30_000_000_000), 253_402_300_799)
    return (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19] + "Z"


def with_kept_result(run: Run, result: Result) -> Run:
    """Return the run with its attempt's result in its detail."""
    output = result.output.decode("latin-1")
    kept = {"of": [run.id, run.attempt], "outcome": result.outcome, "detail": result.detail, "output": output}
    return run._replace(detail={**run.detail, KEPT_RESULT: kept})


def take_kept_result(run: Run) -> tuple[Run, Result | None]:
    """Return the run without the result in its detail, and that result if it is this attempt's."""
    detail = dict(run.detail)
    kept = detail.pop(KEPT_RESULT)
    result = Result(kept["outcome"], kept["detail"], kept["output"].encode("latin-1"), final=True)
    return run._replace(detail=detail), result if kept["of"] == [run.id, run.attempt] else None


def kept_whereabouts(detail: Mapping[str, Any], run_id: str, attempt: int) -> Mapping[str, Any] | None:
    """Those of this attempt. A retry, and the run of the firing's next job, inherit older ones."""
    kept = detail.get(WHEREABOUTS)
    return kept["at"] if kept and kept["of"] == [run_id, attempt] else None
