"""What a commit tells the rest of the process. It is the only way from one part to another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from filecue.rules.runs import Run
from filecue.store.database import Transaction

# Why a path needs another look. finished: its jobs are through, and its ledger row stands. worked: a job has had
# it, and may have changed it. freed: anything else.
Release = Literal["finished", "worked", "freed"]


class Withdrawal(NamedTuple):
    """A file has left its run. If it was the last, the run has ended with this outcome."""

    run_id: str
    job: str
    source: int
    path: str
    outcome: str
    run_ended: bool
    # A job had already failed on it, or the firing's first jobs were through.
    worked_on: bool


def _nobody(*_: object) -> None:
    pass


@dataclass
class Listeners:
    # How many runs of each job this service may have just now; of each job on all replicas; and of all jobs here.
    # SQLite's writer reads these on its own thread, so they are replaced whole, and never changed in place.
    jobs: Mapping[str, int] = field(default_factory=dict)
    concurrency: Mapping[str, int] = field(default_factory=dict)
    max_running: int | None = None
    # How many replicas take no share of the runs, since their leases have run out.
    silent_replicas: int = 0
    claimed: Callable[[Run], None] = _nobody
    # A run has been given a not-before time.
    delayed: Callable[[], None] = _nobody
    withdrawn: Callable[[Withdrawal], None] = _nobody
    # A delivery may have been replaced or removed before its jobs had finished with it.
    unread: Callable[[], None] = _nobody
    # An operator has cancelled the claimed runs with these keys.
    cancelling: Callable[[list[int]], None] = _nobody
    # An operator has cancelled a run that wasn't running.
    cancelled: Callable[[Run], None] = _nobody
    # A source's memory has changed to this.
    remembered: Callable[[int, str], None] = _nobody
    # This source stood in for a tree that has now come, and that tree's source has its URL.
    displaced: Callable[[int], None] = _nobody
    # By source: a disposal is waiting.
    intents: dict[int, Callable[[], None]] = field(default_factory=dict)
    # By source: the disposal of this path, after this run, is off because the file has changed.
    called_off: dict[int, Callable[[str, str], None]] = field(default_factory=dict)
    # By source: this hidden folder or private name may no longer be in use.
    leftovers: dict[int, Callable[[str], None]] = field(default_factory=dict)
    # By source: look at this path again.
    look_again: dict[int, Callable[[str, Release], None]] = field(default_factory=dict)
    # By source: all jobs of a firing that was made at this time have succeeded.
    succeeded: dict[int, Callable[[float], None]] = field(default_factory=dict)

    def on_success(self, tx: Transaction, source: int, created: float) -> None:
        self._send(tx, "succeeded", source, created)

    def on_intent(self, tx: Transaction, source: int) -> None:
        self._send(tx, "intents", source)

    def on_leftover(self, tx: Transaction, source: int, path: str) -> None:
        self._send(tx, "leftovers", source, path)

    def on_look_again(self, tx: Transaction, source: int, path: str, release: Release = "freed") -> None:
        self._send(tx, "look_again", source, path, release)

    def _send(self, tx: Transaction, kind: str, source: int, *more: object) -> None:
        """To the source's owner, which may be another replica."""
        tx.then(self.deliver, kind, source, *more)
        if tx.replicas > 1 and source not in self.intents:
            tx.tell("source", kind, source, *more)

    def deliver(self, kind: str, source: int, *more: object) -> None:
        getattr(self, kind).get(source, _nobody)(*more)
