"""The `files` and `control` triggers: following each change from its first sight to its verdict."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import NamedTuple, Self

from filecue.handover.downloads import verdicts
from filecue.handover.twins import held_by_twins
from filecue.rules import changes, delays, names, places, stuck
from filecue.rules.changes import Change, FileRule, Verdict, Wait, Withdraw, Write
from filecue.rules.units import format_duration
from filecue.rules.values import Row, Sight, Version
from filecue.rules.waves import Waves
from filecue.store.arrivals import Arrival
from filecue.store.firings import Plan
from filecue.store.ledger import Decision, Mark
from filecue.store.settling import Settling
from filecue.triggers import poison
from filecue.triggers.context import Context
from filecue.triggers.hashing import Hashing, Purpose
from filecue.triggers.next_in_line import NextInLine
from filecue.triggers.standing import Standing

_AT_ONCE = 256
# A hint or a pass ends these waits; the timer is for when neither can see the change.
_SLOW_RETRY = 60.0
_BUSY = Wait("changed", "its last run has not ended", quiet=True)
_HASHING = Wait("hashed", f"{Purpose.CONTENT.value}, or waits its turn for that", quiet=True)


class Judged(NamedTuple):
    change: Change
    row: Row | None
    sight: Sight
    verdict: Verdict


class Outcome(NamedTuple):
    """What is done about a change: it waits, or a decision is committed."""

    judged: Judged
    verdict: Wait | Decision

    @classmethod
    def of(cls, judged: Judged) -> Self:
        change, row, _, verdict = judged
        return cls(judged, verdict if isinstance(verdict, Wait) else Decision(change.path, row, verdict))


class FileTracker:
    def __init__(
        self,
        context: Context,
        standing: Standing,
        plan: Plan,
        settling: Settling,
        *,
        once: bool,
        rule: FileRule | None = None,
    ) -> None:
        """With `once`, a change that is not merely inside its guard window is left for another day."""
        self._context = context
        self._rule = rule or context.trigger.rule
        self._standing = standing
        self.plan = plan
        self._once = once
        self.settling = settling
        self.waves = Waves(self._rule.settle, batched=plan.batching is not None)
        self.hashing = Hashing(context.source, self._wake, batched=plan.batching is not None)
        # With `once`: the changes that are left for another day.
        self.left = settling.beside()
        self._next_in_line = NextInLine(context)
        self.left_unreadable = 0
        self.fired = 0

    @contextmanager
    def one_wave(self) -> Iterator[int]:
        wave = self.waves.begin()
        try:
            yield wave
        finally:
            self.waves.close(wave, self._context.clock.monotonic())

    async def look_at(
        self,
        paths: Sequence[str],
        *,
        absent: Collection[str] = (),
        written: Collection[str] = (),
        only_absence: Collection[str] = (),
        wave: int | None = None,
    ) -> None:
        """Compare single names with the ledger. `absent` and `written` say what has been notified of them."""
        context = self._context

        async def look(some: Sequence[str]) -> None:
            # Rows first: a sight must never be older than the row that it is held against.
            rows = await context.store.ledger.rows(context.key, some)
            sights = await context.source.look(some)
            marks, differing, agreeing = [], [], []
            for path, row, sight in zip(some, rows, sights, strict=True):
                context.folders.touch(path)
                if row:
                    announced = path in absent or self._standing.arrived_since_swap(row.version, sight.version)
                    if changes.went_away(row, sight, notified_absent=announced):
                        marks.append(Mark(path, row, "notified" if announced else "seen"))
                    elif changes.was_torn(row, sight):
                        marks.append(Mark(path, row, "torn"))
                # Two writes within one tick of the file system's clock leave the same version.
                rewritten = path in written and row and row.sha256
                if path in only_absence or not (sight.problem or rewritten or changes.differs(row, sight.version)):
                    agreeing.append(path)
                else:
                    differing.append((path, sight.version))
            if marks:
                await context.store.ledger.mark(context.key, marks)
            await self._next_in_line.end(agreeing)
            self._drop(agreeing)
            self.notice(differing, wave)

        for start in range(0, len(paths), 4 * _AT_ONCE):
            await poison.work_around(context, paths[start : start + 4 * _AT_ONCE], str, look)

    def notice(self, files: Sequence[tuple[str, Version | None]], wave: int | None) -> None:
        """Start the guard window of each file that has a new version. Without a wave, they came by a hint."""
        if not files:
            return
        now, wall = self._context.clock.monotonic(), self._context.clock.wall()
        tracked = self.settling.get(path for path, _ in files)
        restarted, woken = [], []
        for path, version in files:
            self.hashing.file_is_now(path, version)
            change = tracked.get(path)
            if change is None or (change.version != version and changes.lay_whole(self._rule, change, now, wall)):
                restarted.append(Change(path, version, now, now))
            elif change.version != version:
                restarted.append(self._report_if_stalled(change._replace(version=version, since=now, reason=None), now))
            elif change.reason and wave is None:
                woken.append(change)
        if restarted:
            self.settling.put(restarted, self.waves.burst(now) if wave is None else wave)
        if woken:
            self.settling.put(woken, self.waves.at(max(change.since for change in woken) + self._rule.settle))

    async def forget(self, paths: Sequence[str]) -> None:
        """Drop the rows of those of these files that are absent, with no event."""
        if not paths:
            return
        context = self._context
        rows = await context.store.ledger.rows(context.key, paths)
        sights = await context.source.look(paths)
        decisions = [
            Decision(path, row, Write(None, "it left while the patterns left it out"))
            for path, row, sight in zip(paths, rows, sights, strict=True)
            if row and row.firing is None and sight.absent
        ]
        await context.store.ledger.commit(self.plan, decisions, last=False)

    async def settle_some(self) -> None:
        """Decide some of the changes that are due."""
        context = self._context
        if hashed := self.hashing.take_finished():
            self.settling.put(list(self.settling.get(hashed).values()), self.waves.at(context.clock.monotonic()))
        wave = self.waves.first_due(context.clock.monotonic())
        if wave is None:
            return
        self.hashing.wave = wave
        due = self.settling.first(wave, _AT_ONCE)

        async def settle(some: Sequence[Change]) -> None:
            await self._settle(wave, some, is_the_rest=some is due and len(due) < _AT_ONCE)

        for change, reason in await poison.work_around(context, due, lambda change: change.path, settle):
            wait = Wait("changed", reason)
            self._keep_waiting([(Judged(change, None, Sight(change.version), wait), wait)])

    async def _settle(self, wave: int, due: Sequence[Change], *, is_the_rest: bool) -> None:
        """Decide the first of these changes, and as many of the next as is quick."""
        context = self._context
        judged = await self._judge(due) if due else []
        await self._next_in_line.check(
            (each.change.path, each.sight) for each in judged if not isinstance(each.verdict, Wait)
        )
        outcomes = await self._decide(judged)
        decided = [(each, verdict) for each, verdict in outcomes if isinstance(verdict, Decision)]
        waiting = [(each, verdict) for each, verdict in outcomes if isinstance(verdict, Wait)]
        last = is_the_rest and len(judged) == len(due)
        if self.plan.counts:
            decided = [
                (each, verdict._replace(arrived=self._arrived(each.change, verdict))) for each, verdict in decided
            ]
        if decided or (last and self.plan.batching):
            applied = await self._commit([decision for _, decision in decided], last=last)
            waiting += self._after_commit(decided, applied)
        self._keep_waiting(waiting)
        if last:
            self.waves.end(wave)
            if self.waves.next_due() > context.clock.monotonic():
                self.hashing.caught_up()

    async def _commit(self, decisions: Sequence[Decision], *, last: bool) -> list[bool]:
        """Commit decisions, and say of each whether it took effect."""
        context, store = self._context, self._context.store
        # Runs keep their downloads even if `download_to` has been removed since.
        if not places.url(context.source.url):
            return await store.ledger.commit(self.plan, decisions, last=last)
        decisions = [await verdicts.spare_downloaded(context, store, decision) for decision in decisions]
        applied = await store.ledger.commit(self.plan, decisions, last=last)
        await verdicts.pass_on_early_downloads(context, store, list(compress(decisions, applied)))
        return applied

    def _wake(self) -> None:
        """Make the loop call `settle_some`."""
        self.waves.at(self._context.clock.monotonic())
        self._context.source.hints.wakeup.set()

    def changes(self) -> Iterator[list[Change]]:
        """All that are being followed, some at a time."""
        last = ""
        while some := self.settling.after(last, 4 * _AT_ONCE):
            yield some
            last = some[-1].path

    async def arriving(self) -> list[Arrival]:
        """The changes that will start the jobs if they stay as they are."""
        context, found = self._context, []
        for some in self.changes():
            rows = await context.store.ledger.rows(context.key, [change.path for change in some])
            for change, row in zip(some, rows, strict=True):
                event = changes.foresee(self._rule, change, row, context.clock.wall())
                if event and (members := self._whole_set(change)):
                    found.append(Arrival(change.path, self._arrival_time(members), event == "modified"))
        return found

    def _whole_set(self, change: Change) -> Collection[Change]:
        """The change with all that it needs; empty if some of that is missing."""
        return [change]

    def _arrived(self, change: Change, decision: Decision) -> float:
        return self._arrival_time([change, *self.settling.get(each.path for each in decision.companions).values()])

    def _arrival_time(self, members: Collection[Change]) -> float:
        clock = self._context.clock
        return max(changes.arrival_time(each, clock.monotonic(), clock.wall()) for each in members)

    async def _judge(self, due: Sequence[Change]) -> list[Judged]:
        """The first of these changes, and as many of the next as is quick."""
        context = self._context
        rows = await context.store.ledger.rows(context.key, [change.path for change in due])
        wall = context.clock.wall()
        bases = list(map(self._basis, due, rows))
        # Twins first: if one is renamed into place in between, the look at the file shows that.
        unfinished = await held_by_twins(context, context.source, [(each.path, each.version) for each in due], wall)
        to_hash = {
            change.path
            for change, (rule, held_against, known_hash) in zip(due, bases, strict=True)
            if not (known_hash or change.path in unfinished) and changes.wants_hash(rule, change, held_against, wall)
        }
        sights, unhashed = await self._inspect(due, to_hash)
        now = context.clock.monotonic()
        judged = []
        for change, row, (rule, held_against, known_hash), sight in zip(due, rows, bases, sights, strict=False):
            context.folders.touch(change.path)
            if known_hash and sight.version == change.version:
                sight = sight._replace(sha256=known_hash)
            verdict = changes.judge(rule, change, sight, held_against, now, wall)
            if change.path in unfinished and not isinstance(verdict, Wait):
                verdict = Wait("changed", unfinished[change.path], now + delays.retry_delay(now - change.first))
            if change.path in unhashed:
                verdict = _HASHING
            if change.path in context.source.hints.absent:
                verdict = Wait("settled", "it has just been absent")
            if isinstance(verdict, Wait) and row and sight.version != change.version and not sight.problem:
                # It may have to be marked as gone or torn.
                context.source.hints.path(change.path)
            judged.append(Judged(change, row, sight, verdict))
        return judged

    async def _inspect(self, due: Sequence[Change], to_hash: set[str]) -> tuple[list[Sight], set[str]]:
        """Look at the first of these changes. Also return the paths of those that are still being hashed."""
        source, hashing = self._context.source, self.hashing
        large = {
            change.path
            for change in due
            if change.path in to_hash and change.version and changes.is_large(change.version.size, source.url)
        }
        small = to_hash - large
        sights = await source.inspect([(change.path, change.version, change.path in small) for change in due])
        queued = {}
        for number, (change, sight) in enumerate(zip(due, sights, strict=False)):
            if change.path in large and sight.version and sight.version == change.version and not sight.writing:
                queued[number] = hashing.of_file(change.path, sight.version)
            elif sight.writing or sight.version != change.version:
                hashing.cancel(Purpose.CONTENT, change.path)
        unhashed = set()
        for number, work in queued.items():
            if await hashing.ends_soon(work):
                sights[number] = hashing.result(work, lambda sight: bool(sight.sha256) and not sight.writing)
            else:
                unhashed.add(work.path)
        return sights, unhashed

    def _basis(self, change: Change, row: Row | None) -> tuple[FileRule, Row | None, str | None]:
        """The rule and the row by which a change is judged, and its hash if that is known."""
        return self._rule, row, None

    async def _decide(self, judged: Sequence[Judged]) -> list[Outcome]:
        return list(map(Outcome.of, judged))

    def _drop(self, paths: Sequence[str]) -> None:
        """These files agree with the ledger."""
        self.settling.remove(paths)
        for path in paths:
            self.hashing.file_is_now(path, None)

    def _after_commit(
        self, decided: Sequence[tuple[Judged, Decision]], applied: Sequence[bool]
    ) -> list[tuple[Judged, Wait]]:
        done, busy = [], []
        for (judged, (path, _, verdict, companions, *_)), took_effect in zip(decided, applied, strict=True):
            if isinstance(verdict, Withdraw) or not took_effect:
                # The store asks for another look when the path is free, and the guard window stays served.
                busy.append((judged, _BUSY))
                if isinstance(verdict, Withdraw) and not took_effect:
                    self._next_in_line.add(path, judged.sight, judged.row)
                busy += [
                    (judged._replace(change=change, sight=Sight(change.version)), _BUSY)
                    for change in self.settling.get(each.path for each in companions).values()
                ]
                continue
            done += [path, *(each.path for each in companions)]
            self.fired += bool(verdict.event)
            if not verdict.event:
                self._context.log.debug("file_passed_over", path=self._context.locate(path), reason=verdict.reason)
        self._drop(done)
        return busy

    def _keep_waiting(self, waiting: Sequence[tuple[Judged, Wait]]) -> None:
        now = self._context.clock.monotonic()
        groups: dict[tuple[str, float, stuck.Cause | None], list[Change]] = {}
        left = []
        for (change, _, sight, _), wait in waiting:
            reason = names.printable(wait.reason)
            if reason != change.reason and not wait.quiet and wait.until in ("readable", "changed"):
                log = self._context.log.warning if wait.until == "readable" else self._context.log.info
                log("file_waiting", path=self._context.locate(change.path), reason=reason)
            change = change._replace(reason=reason)
            if sight.version != change.version and not sight.problem:
                change = change._replace(version=sight.version, since=now)
            if wait.until in ("settled", "closed"):
                change = self._report_if_stalled(change, now)
            if self._once and wait.until != "hashed" and (change.reported or wait.until in ("readable", "changed")):
                left.append(change.path)
                self.left.put([change], 0, stuck.cause_of(wait))
                self.left_unreadable += wait.until == "readable"
            else:
                deadline = wait.deadline if wait.deadline == math.inf else math.ceil(wait.deadline * 10) / 10
                groups.setdefault((wait.until, deadline, stuck.cause_of(wait)), []).append(change)
        self.settling.remove(left)
        for (until, deadline, cause), group in groups.items():
            delay = delays.retry_delay(
                now - max(change.since if until == "readable" else change.first for change in group)
            )
            if until in ("changed", "hashed"):
                delay = _SLOW_RETRY
            elif until != "readable":
                delay = min(delay, 1.0) if deadline == math.inf else math.inf
            due = max(min(now + delay, deadline), max(change.since for change in group) + self._rule.settle)
            wave = self.waves.around(due) if due > now + _SLOW_RETRY / 2 else self.waves.at(due)
            self.settling.put(group, wave, cause)

    def _report_if_stalled(self, change: Change, now: float) -> Change:
        if change.reported or now - change.first < self._context.trigger.rule.patience:
            return change
        self._context.log.warning(
            "file_not_settling",
            path=self._context.locate(change.path),
            reason=f"{change.reason or 'it keeps changing'}; first seen {format_duration(now - change.first)} ago",
        )
        return change._replace(reported=True)
