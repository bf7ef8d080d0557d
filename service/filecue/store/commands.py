"""The commands of operators.

Each checks what it needs and takes effect in one transaction, whether or not a service runs. It leaves a row in
`commands`, which is its record and tells a running service of it.
"""

import json
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from filecue.rules import conditions, names
from filecue.rules.runs import OPEN_STATES
from filecue.store import cancelling, filtering, redeliveries, retrying, runs
from filecue.store.database import Transaction, reads, writes
from filecue.store.filtering import UNHANDLED, Filter, Query
from filecue.store.firings import FiringVerbs
from filecue.store.history import RunRecord
from filecue.store.pausing import HELD_PAUSED
from filecue.store.retrying import Retry

TriggerVerb = Literal["pause", "resume", "stop", "start", "scan", "accept"]
Mode = Literal["paused", "stopped"]

_OF_TRIGGER = "instance = ? AND trigger_name = ?"
_PENDING = "pending = 1 AND instance = ?"
_REFUSED_WHILE: dict[Mode, Collection[TriggerVerb]] = {
    "paused": ("scan", "start"),
    "stopped": ("pause", "resume", "scan"),
}
_MODE_AFTER: dict[TriggerVerb, Mode | None] = {"pause": "paused", "stop": "stopped", "resume": None, "start": None}
_IS_NO_NOTICE = "(SELECT 1 FROM notices WHERE notices.firing = runs.firing LIMIT 1) IS NULL"


class News(NamedTuple):
    """What the service has to act on."""

    # Each verb with its trigger, in order.
    verbs: list[tuple[str, str]]
    # By trigger: paused or stopped.
    modes: dict[str, str]
    # The keys of open runs that are to be cancelled.
    cancelling: list[int]


class Progress(NamedTuple):
    """How far a retry of many runs has followed the commands of other operators."""

    last_command: int
    # The triggers that have been stopped, or had runs cancelled, since it began.
    called_off: frozenset[str] = frozenset()


def is_refused(verb: TriggerVerb, mode: Mode) -> bool:
    return verb in _REFUSED_WHILE[mode]


class Commands(FiringVerbs):
    @writes
    def steer(self, tx: Transaction, actor: str, verb: TriggerVerb, trigger: str, *, cancel: bool) -> Mode | None:
        """Apply a verb to a trigger. If the trigger's mode forbids it, change nothing and return that mode."""
        of_trigger = self.database.instance, trigger
        modes: dict[int, Mode | None] = dict(tx.rows(f"SELECT key, mode FROM sources WHERE {_OF_TRIGGER}", *of_trigger))
        for mode in modes.values():
            if mode and is_refused(verb, mode):
                return mode
        self._record(tx, actor, verb, trigger)
        if verb == "accept":
            tx.execute_many("DELETE FROM target_mounts WHERE source = ?", [(source,) for source in modes])
            tx.execute(f"UPDATE sources SET accepted = 1 WHERE {_OF_TRIGGER}", *of_trigger)
        if cancel:
            self._cancel(tx, actor, Filter(sources=modes.keys()), spare_notices=True)
        for source in modes:
            if verb in _MODE_AFTER:
                self._set_mode(tx, source, _MODE_AFTER[verb], cancel=cancel)
            if verb == "start":
                _arm_condition(tx, source)
        return None

    def _set_mode(self, tx: Transaction, source: int, mode: Mode | None, *, cancel: bool) -> None:
        tx.execute("UPDATE sources SET mode = ?, cancels_new_runs = ? WHERE key = ?", mode, cancel, source)
        if mode == "paused":
            runs.hold(tx, self.database.instance, source, HELD_PAUSED)
        else:
            runs.release(tx, self.database.instance, "source = ? AND reason = ?", source, HELD_PAUSED)

    @writes
    def cancel(self, tx: Transaction, actor: str, wanted: Filter) -> int:
        """Cancel all open runs that match, and return their number. Call `end_cancelled` afterwards."""
        return self._cancel(tx, actor, wanted)

    @writes
    def cancel_each(self, tx: Transaction, actor: str, found: Sequence[RunRecord]) -> list[str | None]:
        """Cancel these runs together. Returns for each the reason why it can't be cancelled, or None."""
        refusals = []
        for run in found:
            state, ended = tx.row("SELECT state, ended FROM runs WHERE id = ?", run.id) or ("pruned", True)
            refusals.append(f"it has ended already: {state}" if ended else None)
        if found:
            self._cancel(tx, actor, Filter(ids=[run.id for run in found]))
        return refusals

    def _cancel(self, tx: Transaction, actor: str, wanted: Filter, *, spare_notices: bool = False) -> int:
        count = 0
        for query in self._queries(tx, wanted, OPEN_STATES):
            unmarked = query.where("ended IS NULL AND cancelling = 0")
            if spare_notices:
                unmarked = unmarked.where(_IS_NO_NOTICE)
            self._record_for_runs(tx, actor, "cancel", unmarked)
            count += cancelling.mark(tx, unmarked)
        # Runs that are claimed ahead of their turn would otherwise go on starting until `take` has been committed.
        tx.then(self.listeners.cancelling, cancelling.running(tx, self.database.instance))
        cancelling.end_some(tx, self.firings, self.database.instance)
        return count

    @writes
    def end_cancelled(self, tx: Transaction) -> bool:
        """End some of the runs that a cancel has left open. Returns whether more may be left."""
        return cancelling.end_some(tx, self.firings, self.database.instance)

    @writes
    def dismiss(self, tx: Transaction, actor: str, wanted: Filter) -> int:
        """Dismiss all unhandled failures that match, and return their number.

        A cancelled run, which may keep downloads, is dismissed only if it is asked for by its id or its state.
        """
        count = 0
        with_cancelled = bool(wanted.ids) or "cancelled" in (wanted.states or ())
        states = ("failed", "missed", "cancelled") if with_cancelled else ("failed", "missed")
        for query in self._queries(tx, wanted, states):
            unhandled = query.where("dismissed IS NULL AND handled_by IS NULL" if with_cancelled else UNHANDLED)
            self._record_for_runs(tx, actor, "dismiss", unhandled)
            count += tx.execute(
                f"UPDATE runs SET dismissed = ? WHERE key IN ({unhandled.sql})", tx.now, *unhandled.values
            )
        return count

    def _queries(self, tx: Transaction, wanted: Filter, states: Collection[str]) -> list[Query]:
        """Return the queries for the runs that match and are in one of these states."""
        states = [state for state in states if state in (wanted.states or states)]
        return filtering.queries(tx, self.database.instance, wanted._replace(states=states)) if states else []

    @writes
    def check_old_failures(self, tx: Transaction, history: float) -> bool:
        """Call this until it returns False, before a retry."""
        return redeliveries.check_old_failures(tx, self.database.instance, history)

    @reads
    def begin_retries(self, tx: Transaction) -> Progress:
        return Progress(*tx.row("SELECT coalesce(max(key), 0) FROM commands"))

    @writes
    def retry(
        self, tx: Transaction, actor: str, requests: Sequence[Retry], progress: Progress
    ) -> tuple[list[str | None], Progress]:
        """Retry some runs. Returns for each the reason why it was refused, or None; and the next call's `progress`."""
        stopped = tx.rows(
            """SELECT DISTINCT trigger_name FROM commands
            WHERE key > ? AND instance = ? AND verb IN ('stop', 'cancel')""",
            *(progress.last_command, self.database.instance),
        )
        called_off = progress.called_off.union(trigger for (trigger,) in stopped)
        refusals = []
        for request in requests:
            run = request.run
            refusal: str | None = "its trigger was stopped, or had runs cancelled, while this retry was under way"
            if run.trigger not in called_off:
                refusal = retrying.retry(tx, request)
            if refusal is None:
                self._record(tx, actor, "retry", run.trigger, run.id)
            refusals.append(refusal)
        (last_command,) = tx.row("SELECT coalesce(max(key), 0) FROM commands")
        return refusals, Progress(last_command, called_off)

    @reads
    def redelivery(self, tx: Transaction, run: RunRecord) -> str | None:
        """Say why a retry of this ended run has to be forced, going by the files in its record."""
        leads = [record.file for record in run.files if record.file.is_lead and not record.withdrawn]
        found = retrying.redelivered(tx, run, [file for file in leads if file.role != "matched"])
        is_whole = len(leads) == run.file_count or run.handled_by
        return retrying.doubt(found, len(leads) if is_whole else run.file_count)

    @reads
    def any_pending(self, tx: Transaction) -> bool:
        """Say whether `take` has work: a new command, or the rest of a cancel whose process has died."""
        instance = self.database.instance
        return bool(tx.row(f"SELECT 1 FROM commands WHERE {_PENDING}", instance)) or cancelling.any_to_end(tx, instance)

    @writes
    def take(self, tx: Transaction) -> News:
        """Mark the pending commands as seen, tell the other replicas of them, and return what to act on."""
        instance = self.database.instance
        verbs = tx.rows(
            f"SELECT verb, trigger_name FROM commands WHERE {_PENDING} AND run_id IS NULL ORDER BY key", instance
        )
        if tx.execute(f"UPDATE commands SET pending = 0 WHERE {_PENDING}", instance):
            for verb in verbs or [()]:
                tx.tell("steered", *verb)
        cancelling.end_some(tx, self.firings, instance)
        # Another process may have made runs ready.
        self.claims.seek(tx, self.listeners.jobs)
        tx.then(self.listeners.delayed)
        modes = tx.rows("SELECT trigger_name, mode FROM sources WHERE instance = ? AND mode IS NOT NULL", instance)
        return News(verbs, dict(modes), cancelling.running(tx, instance))

    def _record(self, tx: Transaction, actor: str, verb: str, trigger: str, run_id: str | None = None) -> None:
        tx.execute(
            "INSERT INTO commands (instance, time, actor, verb, trigger_name, run_id) VALUES (?, ?, ?, ?, ?, ?)",
            *(self.database.instance, tx.now, names.printable(actor), verb, trigger, run_id),
        )

    def _record_for_runs(self, tx: Transaction, actor: str, verb: str, query: Query) -> None:
        tx.execute(
            f"""INSERT INTO commands (instance, time, actor, verb, trigger_name, run_id)
            SELECT instance, ?, ?, ?, (SELECT trigger_name FROM sources WHERE sources.key = runs.source), id
            FROM runs WHERE key IN ({query.sql})""",
            *(tx.now, names.printable(actor), verb, *query.values),
        )


def _arm_condition(tx: Transaction, source: int) -> None:
    """Arm it in the store, because just now no replica may be watching the source to hear of the command."""
    for (memory,) in tx.rows("SELECT memory FROM conditions WHERE source = ?", source):
        armed = conditions.Memory(**json.loads(memory)).armed()
        tx.execute("UPDATE conditions SET memory = ? WHERE source = ?", armed.dump(), source)
