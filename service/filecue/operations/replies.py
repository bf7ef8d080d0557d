"""What the API answers, and `--json` prints. Times are ISO 8601 in UTC."""

from datetime import UTC, datetime
from typing import Literal

from typing_extensions import TypedDict

TriggerState = Literal["checking", "sleeping", "paused", "unreachable", "ended", "offline"]
RunState = Literal[
    "gathering", "delayed", "waiting", "held", "running",
    "succeeded", "failed", "cancelled", "missed", "superseded", "vanished", "skipped",
]  # fmt: skip


def timestamp(time: float) -> str:
    return (
        datetime.fromtimestamp(min(time, 253_402_300_799), UTC)
        .isoformat(timespec="milliseconds")
        .replace("+00:00", "Z")
    )


def optional_time(time: float | None) -> str | None:
    return timestamp(time) if time else None


class Problem(TypedDict):
    error: str


class _Watching(TypedDict):
    state: TriggerState
    # inotify, probe or poll.
    detection: str | None
    checks: int
    last_pass: str | None
    last_pass_seconds: float | None
    next_pass: str | None
    next_pass_reason: str | None
    tracked: int
    settling: int


class Stuck(TypedDict):
    """Something that has been reported as stuck, and still waits."""

    cause: str
    path: str
    reason: str
    since: str
    job: str | None
    run_id: str | None


class Transfer(TypedDict):
    """A download that is under way."""

    run_id: str
    # What is being downloaded, and how far that is.
    progress: str


class SourceStatus(_Watching):
    path: str
    problem: str | None
    problem_since: str | None
    # Some of the subfolders that can't be read, with the reason.
    unreadable: dict[str, str]
    # Some of the files that wait past their guard windows, or can't be moved or deleted, with the reason.
    waiting: dict[str, str]
    # Some of the runs that have been downloading for a second or more.
    transfers: list[Transfer]
    # What a condition last measured.
    value: float | None
    # On PostgreSQL: the name of the one that watches it.
    replica: str | None


class RunCounts(TypedDict):
    """`failed` and `missed` are those that nobody has retried or dismissed, and no later run has made good."""

    waiting: int
    running: int
    held: int
    failed: int
    missed: int


class Safety(TypedDict):
    # Where its jobs get their files: in a named folder, in a `hidden` one, or else in their places.
    working_folder: str | None
    # In seconds.
    stuck_after: float
    # By job.
    max_interruptions: dict[str, int]


class TriggerStatus(_Watching):
    """The figures sum up those of its sources."""

    name: str
    type: str
    jobs: list[str]
    # What it waits for, in a few words.
    summary: str
    reason: str | None
    next_deadline: str | None
    runs: RunCounts
    # How many things are stuck now, and a few of each cause.
    stuck: int
    stuck_examples: list[Stuck]
    safety: Safety
    sources: list[SourceStatus]


class ReplicaStatus(TypedDict):
    # Its host and process id.
    name: str
    joined: str
    # False once its lease has run out, until another replica takes over.
    alive: bool
    sources: int


class ServiceStatus(TypedDict):
    running: bool
    instance: str
    now: str
    # Why all runs or those of a job wait, or why the config on disk is not the one in force.
    problems: list[str]
    # Empty on SQLite.
    replicas: list[ReplicaStatus]


class Status(TypedDict):
    service: ServiceStatus
    triggers: list[TriggerStatus]


class File(TypedDict):
    # Where it arrived.
    path: str
    relative: str
    event: str
    role: str | None
    size: int
    sha256: str | None
    # superseded or vanished.
    withdrawn: str | None
    # moved, deleted, left or gone.
    disposed: str | None
    # Where filecue has put it, if it has moved it.
    location: str | None
    obstacle: str | None


class Run(TypedDict):
    id: str
    trigger: str
    job: str
    state: RunState
    # The state, once it has ended.
    outcome: RunState | None
    reason: str | None
    created: str
    started: str | None
    ended: str | None
    not_before: str | None
    attempt: int
    dismissed: bool
    # For a failed or cancelled run: the id of the run that has since succeeded with the same files.
    handled_by: str | None
    cancelling: bool
    # What a condition measured.
    value: float | None
    file_count: int
    # In a list of runs, the first alone; otherwise up to 200.
    files: list[File]


class Attempt(TypedDict):
    number: int
    started: str
    ended: str | None
    # running, succeeded, failed, interrupted or cancelled.
    outcome: str
    detail: str
    output: str


class Action(TypedDict):
    time: str
    actor: str
    action: str
    trigger: str
    run_id: str | None


class RunDetail(Run):
    # While it waits: how many runs of its job go first.
    ahead: int | None
    # Why a retry has to be forced: another run has had one of its files since.
    redelivery: str | None
    attempts: list[Attempt]
    actions: list[Action]


class Runs(TypedDict):
    runs: list[Run]
    # The cursor of the next page. After a wildcard search, a short page may have one too.
    next: str | None


class Actions(TypedDict):
    actions: list[Action]
    next: str | None


class Refusal(TypedDict):
    id: str
    reason: str


class Handled(TypedDict):
    done: int
    refused: int
    # The first hundred.
    refusals: list[Refusal]


class Finding(TypedDict):
    # A stable word for it, such as settling or queued.
    code: str
    text: str


class TriggerExplanation(TypedDict):
    trigger: str
    path: str
    # The trigger's patterns take it.
    selected: bool
    # The weightiest first.
    findings: list[Finding]
    runs: list[RunDetail]


class Explanation(TypedDict):
    path: str
    # Empty if no trigger watches a folder that holds it.
    triggers: list[TriggerExplanation]
    watched: list[str]


class Bucket(TypedDict):
    start: str
    arrivals: int
    failures: int


class Activity(TypedDict):
    step_seconds: int
    buckets: list[Bucket]
