"""What a look at a file means: the diff with the ledger, the guard window and the content check."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from filecue.rules.units import format_duration
from filecue.rules.values import Event, Fingerprint, Row, Sight, Version

Order = Literal["oldest", "newest", "name"]

# From these sizes on, a file is hashed in the background.
LARGE_LOCAL_FILE = 16 * 1024**2
LARGE_REMOTE_FILE = 1024**2
_LATER_THAN_ANY = 2**63


@dataclass(frozen=True)
class FileRule:
    events: frozenset[Event] = frozenset({"created", "modified"})
    settle: float = 10.0
    compare: Literal["content", "metadata"] = "content"
    min_size: int = 0
    max_age: float | None = None
    # What is read for a hash serves as the run's download, so a hash costs no further read.
    keeps_reads: bool = False

    @property
    def patience(self) -> float:
        """How long a file may stay unsettled before it is reported."""
        return max(30 * self.settle, 10.0)


class Change(NamedTuple):
    """A difference from the ledger that is inside its guard window. Times are monotonic."""

    path: str
    version: Version | None
    # When this version was first seen, and when the path first differed.
    since: float
    first: float
    # What has kept it waiting past the window.
    reason: str | None = None
    reported: bool = False


class Wait(NamedTuple):
    """Not yet. `until` names what ends the wait."""

    until: Literal["settled", "closed", "readable", "changed", "hashed"]
    reason: str
    # The monotonic time by which it needs another look, whatever happens.
    deadline: float = math.inf
    # It is nothing that an operator would want to hear of.
    quiet: bool = False


class Write(NamedTuple):
    """Make `row` the path's ledger row, or remove it; with an event, start the jobs too."""

    row: Row | None
    reason: str
    event: Event | None = None


class Withdraw(NamedTuple):
    """The path's open firing holds a version that is no longer there, and must end first."""

    outcome: Literal["superseded", "vanished"]
    # An open run keeps the file, since it has begun to download it. A disposal is called off all the same.
    spares_run: bool = False


Verdict = Wait | Write | Withdraw


def differs(row: Row | None, version: Version | None) -> bool:
    """Whether what is there now (None: nothing) needs a verdict."""
    if row is None or row.is_aside:
        return version is not None
    return row.gone or row.torn or row.version != version


def went_away(row: Row, sight: Sight, *, notified_absent: bool) -> bool:
    """Whether the recorded file has been absent, even if its name is back."""
    # A notification can be older than the row. A file that came back can't have the recorded ctime.
    return not row.gone and (sight.absent or (notified_absent and sight.version != row.version))


def was_torn(row: Row, sight: Sight) -> bool:
    """Whether the file is being rewritten under its run. Even if the same bytes come back, a job may have read half."""
    return (
        row.firing is not None and not row.torn and sight.version is not None and sight.version.size != row.version.size
    )


def wants_hash(rule: FileRule, change: Change, row: Row | None, wall: float) -> bool:
    """Whether the verdict or the job will need the file's SHA-256."""
    version = change.version
    if version is None or too_small(rule, version):
        return False
    # With neither a size nor a time, only a hash can show at its disposal that a file was unfinished.
    needs_hash = rule.keeps_reads and not (version.has_size or version.has_mtime)
    if rule.compare == "metadata" and not needs_hash:
        return False
    if row and not row.gone:
        if row.sha256:
            return True
        if row.version.looks_like(version) and not row.torn:
            return False
    return rule.events != {"deleted"} and not too_old(rule, version, wall)


def is_large(size: int, source_url: str) -> bool:
    """Whether hashing so many bytes of this source would hold up its other files."""
    return size >= (LARGE_LOCAL_FILE if source_url.startswith("/") else LARGE_REMOTE_FILE)


def describe_progress(done: int, size: int) -> str:
    return f"{done:,} of {size:,} bytes ({100 * done // max(size, 1)}%)"


def too_small(rule: FileRule, version: Version) -> bool:
    return version.size < rule.min_size and version.has_size


def too_old(rule: FileRule, version: Version, wall: float) -> bool:
    return rule.max_age is not None and version.has_mtime and wall - version.mtime / 1e9 > rule.max_age


def judge(rule: FileRule, change: Change, sight: Sight, row: Row | None, now: float, wall: float) -> Verdict:
    """Decide a change, given a fresh look at the file and the row that was read before that look."""
    if sight.problem:
        return Wait("readable", sight.problem)
    if sight.version != change.version or now < change.since + rule.settle:
        return Wait("settled", f"it has not been still for {format_duration(rule.settle)}")
    if sight.version is None:
        return _judge_absence(rule, row)
    if sight.writing:
        return Wait("closed", sight.unfinished or "it is still open for writing")

    known = row if row and not row.gone else None
    if known and known.version == sight.also_known_as:
        return Write(known._replace(version=sight.version, torn=False), "only its server's description changed")
    if known and not known.torn and _is_recorded(known, sight):
        return Write(known._replace(version=sight.version), "only its metadata changed")
    if row and row.firing is not None:
        return Withdraw("superseded")
    if too_small(rule, sight.version):
        return Wait("changed", f"it has {sight.version.size} bytes, and min_size is {rule.min_size}")

    settled = Row(sight.version, sight.sha256)
    event: Event = "modified" if known and not known.own else "created"
    if too_old(rule, sight.version, wall):
        return Write(settled, "it is older than max_age")
    if event not in rule.events:
        return Write(settled, f"{event} is not among the events")
    return Write(settled, event, event)


def foresee(rule: FileRule, change: Change, row: Row | None, wall: float) -> Event | None:
    """The event that a file which is still settling looks set to make."""
    version, known = change.version, row if row and not row.gone else None
    if version is None or too_small(rule, version) or too_old(rule, version, wall):
        return None
    event: Event = "modified" if known and not known.own else "created"
    return event if event in rule.events and not (known and known.version.looks_like(version)) else None


def lay_whole(rule: FileRule, change: Change, now: float, wall: float) -> bool:
    """It was at rest when it was seen, and has long waited for a window. Another version is then another delivery."""
    waited = now - change.since
    version = change.version
    is_at_rest = version is not None and version.has_mtime and wall - waited - version.mtime / 1e9 >= rule.settle
    return is_at_rest and change.reason is None and waited > rule.patience


def arrival_time(change: Change, now: float, wall: float) -> float:
    """When it came, in wall time: when it was first seen, unless its ctime shows that it was there before."""
    seen = wall - (now - change.first)
    return min(seen, change.version.changed_at) if change.version and change.version.has_mtime else seen


def _is_recorded(known: Row, sight: Sight) -> bool:
    """Say whether this is the recorded file. A time that becomes known only now is no change."""
    recorded = known.version
    if sight.version and not recorded.has_mtime and recorded.has_size:
        recorded = recorded._replace(mtime=sight.version.mtime)
    return Fingerprint(recorded, known.sha256).matches(sight)


def _judge_absence(rule: FileRule, row: Row | None) -> Verdict:
    if row is None or row.is_aside:
        return Write(row, "it left before it settled")
    if row.firing is not None:
        return Withdraw("vanished")
    if row.own or "deleted" not in rule.events:
        return Write(None, "deleted is not among the events")
    # The row outlives the file until the firing ends, which keeps the path's runs in order.
    return Write(row._replace(gone=True), "deleted", "deleted")


def rank(order: Order, version: Version | None) -> float:
    """The sort key among changes that settle together; the path breaks ties. Deletions go first."""
    if version is None:
        return float("-inf")
    # All that is known of a file without a time is that it is there now.
    mtime = version.mtime if version.has_mtime else _LATER_THAN_ANY
    return {"oldest": 1.0, "newest": -1.0, "name": 0.0}[order] * mtime
