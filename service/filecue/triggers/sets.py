"""File sets: a file runs when its companions have settled too, and a marker when its folder has."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from filecue.rules import changes, names
from filecue.rules.changes import Change, FileRule, Wait, Write
from filecue.rules.companions import Pairing, Wanted
from filecue.rules.templates import RenderError
from filecue.rules.units import format_duration
from filecue.rules.values import Fingerprint, Row, Version
from filecue.store.firings import Plan
from filecue.store.ledger import Decision
from filecue.store.settling import Settling
from filecue.triggers import unnoticed
from filecue.triggers.context import Context
from filecue.triggers.files import FileTracker, Judged, Outcome
from filecue.triggers.hashing import Purpose, Work
from filecue.triggers.markers import Markers
from filecue.triggers.standing import Standing
from filecue.triggers.verifier import Verifier
from filecue.triggers.waits import Waits

_UNCLAIMED = Wait("changed", "it is a companion, and waits for its file", quiet=True)
_UNWANTED = Wait(
    "changed",
    "it is a companion, and no new file requires it yet; if its file is already on record, as after "
    'existing = "ignore" or a failure, touch that or deliver it again',
)


class SetTracker(FileTracker):
    """A member that has settled is parked: it stays among the changes, and has no ledger row until its set fires."""

    def __init__(
        self,
        context: Context,
        standing: Standing,
        plan: Plan,
        settling: Settling,
        params: Mapping[str, Any],
        *,
        once: bool,
    ) -> None:
        trigger = context.trigger
        self._by_folder = trigger.unit == "folder"
        # A folder's guard window covers its marker's.
        rule = replace(trigger.rule, settle=0.0) if self._by_folder else trigger.rule
        super().__init__(context, standing, plan, settling, once=once, rule=rule)
        self._companion_rule = FileRule(settle=rule.settle, compare=rule.compare)
        self._params = params
        self._can_miss_members = unnoticed.can_miss_members(context)
        self._pairing = Pairing(case_sensitive=trigger.case_sensitive)
        self._verifier = Verifier(context)
        self._markers = Markers(context, self._pairing)
        self._waits = Waits(context)
        self._parked: dict[str, Judged] = {}
        # The files whose sets need another look.
        self._stirred: set[str] = set()

    def notice(self, files: Sequence[tuple[str, Version | None]], wave: int | None) -> None:
        for path, version in files:
            parked = self._parked.get(path)
            if parked and (wave is None or parked.change.version != version):
                del self._parked[path]
                self._waits.changed(path)
            if version is None:
                self._forget_member(path)
            else:
                self._pairing.add(path)
        super().notice(files, wave)

    def _drop(self, paths: Sequence[str]) -> None:
        super()._drop(paths)
        for path in paths:
            self._forget_member(path)

    def _forget_member(self, path: str) -> None:
        self._parked.pop(path, None)
        self._markers.forget(path)
        self._verifier.forget(path)
        self._pairing.unwant(path)
        self._pairing.remove(path)
        self._waits.end(path)
        self._stirred |= {other for other in self._pairing.wanting(path) if other in self._parked}
        if (self._stirred or self._waits.ended) and self.waves.next_due() > 0:
            self.waves.at(0.0)

    def _basis(self, change: Change, row: Row | None) -> tuple[FileRule, Row | None, str | None]:
        is_lead = self._context.selection.is_lead(change.path)
        parked = self._parked.get(change.path)
        known_hash = parked.sight.sha256 if parked and parked.change.version == change.version else None
        # A marker says that it is new by its time alone. Whether the whole set is new is asked when it is complete.
        redelivered = row and change.version and not row.version.looks_like(change.version)
        if row and redelivered and (row.firing is None or not is_lead or self._may_be_marker(change.path, row)):
            row = row._replace(torn=True)
        return self._rule if is_lead else self._companion_rule, row, known_hash

    def _may_be_marker(self, path: str, row: Row) -> bool:
        with suppress(RenderError):
            return not row.version.size or any(map(self._pairing.find, self._requirements(path)))
        return False

    async def _decide(self, judged: Sequence[Judged]) -> list[Outcome]:
        outcomes: dict[str, Outcome] = {}
        for each in judged:
            path, verdict = each.change.path, each.verdict
            if isinstance(verdict, Write) and verdict.event in ("created", "modified"):
                self._parked[path] = each
                self._pairing.add(path)
                self._stirred |= {path, *self._pairing.wanting(path)}
                outcomes[path] = Outcome(each, _UNCLAIMED)
            else:
                self._parked.pop(path, None)
                outcomes[path] = Outcome.of(each)
                self.hashing.cancel(Purpose.CHECKSUMS, path)
                if isinstance(verdict, Wait) and verdict.until == "hashed" and self._context.selection.is_lead(path):
                    # Its companions must not be told that no file requires them.
                    with suppress(RenderError):
                        self._requirements(path)

        if self._can_miss_members:
            await self._notice_missed_members()
        stirred, self._stirred = self._stirred, set()
        leads = [
            self._parked[path] for path in stirred if path in self._parked and self._context.selection.is_lead(path)
        ]
        leads.sort(key=lambda lead: (changes.rank(self._context.trigger.order, lead.change.version), lead.change.path))
        fresh, used, incomplete = set(outcomes), set[str](), []
        for lead in leads:
            if lead.change.path in used:
                continue
            members, wait = await self._complete(lead, fresh, used)
            outcome = outcomes[lead.change.path] = (
                Outcome(lead, wait) if wait else await self._conclude(lead, members, used)
            )
            if wait:
                self.hashing.cancel(Purpose.CHECKSUMS, lead.change.path)
            if isinstance(outcome.verdict, Decision):
                used.update(each.path for each in (outcome.verdict, *outcome.verdict.companions))
            elif outcome.verdict.until == "changed" and not outcome.verdict.quiet:
                incomplete.append((outcome, members))
        for outcome in await self._time_out(incomplete, used):
            outcomes[outcome.judged.change.path] = outcome
        for path, outcome in outcomes.items():
            if outcome.verdict is _UNCLAIMED and path not in used and not self._is_wanted(path):
                outcomes[path] = outcome._replace(verdict=_UNWANTED)

        # In the order of the leads, which is that of their runs.
        order = {lead.change.path: number for number, lead in enumerate(leads)}
        kept = [each for path, each in outcomes.items() if path not in used or isinstance(each.verdict, Decision)]
        for (change, *rest), told in kept:
            if isinstance(told, Wait) and change.path in self._parked:
                self._parked[change.path] = Judged._make((change._replace(reason=names.printable(told.reason)), *rest))
        return sorted(kept, key=lambda each: order.get(each.judged.change.path, -1))

    async def _notice_missed_members(self) -> None:
        """Begin to follow the files that lie beside the sets which may be about to fire, if no pass has seen them."""
        folders = set()
        for path in self._stirred:
            if path in self._parked and self._context.selection.is_lead(path):
                with suppress(RenderError):
                    found = [self._matches(path, wanted, set()) for wanted in self._requirements(path)]
                    if all(found):
                        folders |= {names.split(member)[0] for members in found for member in members}
        changed = await unnoticed.changed_files(self._context, folders)
        followed = self.settling.get(changed).keys() | self.left.get(changed).keys()
        self.notice([(path, version) for path, version in changed.items() if path not in followed], None)

    def _is_wanted(self, companion: str) -> bool:
        wants = (wanted for lead in self._pairing.wanting(companion) for wanted in self._pairing.wants_of(lead) or ())
        return any(wanted.matches(companion) for wanted in wants)

    def _whole_set(self, change: Change) -> Collection[Change]:
        path = change.path
        if not self._context.selection.is_lead(path) or (self._by_folder and "/" not in path):
            return []
        try:
            found = [self._matches(path, wanted, set()) for wanted in self._requirements(path)]
        except RenderError:
            return []
        members = self.settling.get(other for others in found for other in others)
        is_refused = self._verifier.has_refused(path) and all(other in self._parked for other in (path, *members))
        return [change, *members.values()] if all(found) and not is_refused else []

    def _requirements(self, path: str) -> list[Wanted]:
        context = self._context
        wants = self._pairing.wants_of(path)
        if wants is None:
            wants = [
                self._pairing.requirement(text, path, context.name, self._params) for text in context.trigger.companions
            ]
            self._pairing.want(path, wants)
        return wants

    async def _complete(self, lead: Judged, fresh: set[str], used: set[str]) -> tuple[list[Judged], Wait | None]:
        """The settled members of a file's set and, unless that is all of it, what it waits for."""
        context, path = self._context, lead.change.path
        try:
            wants = self._requirements(path)
        except RenderError as error:
            return [], Wait("changed", str(error))
        found = {wanted.label: self._matches(path, wanted, used) for wanted in wants}
        paths = sorted({other for others in found.values() for other in others})
        members = [self._parked[other] for other in paths if other in self._parked]
        if missing := [label for label, others in found.items() if not others]:
            return members, Wait("changed", f"it waits for {', '.join(missing)}", quiet=_holds_the_same(lead))
        if unsettled := [other for other in paths if other not in self._parked]:
            return members, Wait("changed", f"it waits for {unsettled[0]} to settle", quiet=True)

        # A pass doesn't miss a file that has no ledger row.
        stale = [each.change for each in (lead, *members) if each.change.path not in fresh]
        for change, sight in zip(
            stale, await context.source.look([each.path for each in stale]) if stale else (), strict=True
        ):
            if sight.version != change.version:
                context.source.hints.path(change.path)
                return members, Wait("changed", f"it waits for {change.path} to settle", quiet=True)
        return members, None

    def _matches(self, path: str, wanted: Wanted, used: set[str]) -> list[str]:
        is_lead = self._context.selection.is_lead
        found = [
            other
            for other in self._pairing.find(wanted)
            if other != path and other not in used and (wanted.particular or not is_lead(other))
        ]
        if found and wanted.particular and self._pairing.has_twin(path):
            return list(filter(wanted.matches_exactly, found))
        return found

    async def _conclude(self, lead: Judged, members: list[Judged], used: set[str]) -> Outcome:
        """All that is required has settled."""
        path, folder = lead.change.path, None
        assert isinstance(lead.verdict, Write)
        assert lead.verdict.row
        if self._by_folder:
            found = await self._markers.judge(path, lead.verdict.row)
            if not isinstance(found, Fingerprint):
                self.hashing.cancel(Purpose.CHECKSUMS, path)
                return Outcome(lead, found if isinstance(found, Wait) else Decision(path, lead.row, found))
            folder = found
        sums = self._checksum_files(path, members)
        if sums and (wait := await self._verify(lead, members, sums, folder)):
            if folder and wait.until in ("changed", "hashed"):
                wait = wait._replace(deadline=self._markers.next_look(path))
            return Outcome(lead, wait)
        if self._by_folder:
            # Further markers in or below one folder make no further runs.
            known = {each.change.path for each in (lead, *members)}
            below = self._pairing.below(names.split(path)[0])
            further = [other for other in below if other not in known and other not in used]
            members += [self._parked[other] for other in further if other in self._parked]
        decision = _decision(lead)._replace(companions=list(map(_decision, members)), folder=folder)
        # An empty companion, or a checksum, has nothing new to say by itself.
        telling = [
            each for each in members if each not in sums and each.sight.version and not each.sight.version.is_empty
        ]
        if not folder and all(map(_holds_the_same, (lead, *telling))):
            decision = decision._replace(verdict=Write(lead.verdict.row, "its set holds the same as before"))
        return Outcome(lead, decision)

    async def _verify(
        self, lead: Judged, members: Sequence[Judged], sums: Sequence[Judged], folder: Fingerprint | None
    ) -> Wait | None:
        """Hold a set against its checksum files, in the background if it is large. Return what it waits for."""
        path, whole_set = lead.change.path, (lead, *members)
        verify = partial(self._verifier.verify, lead, list(members), sums, folder, self._requirements(path))
        size = sum(each.sight.version.size for each in whole_set if each.sight.version)
        reads = [each.change.path for each in whole_set]
        if folder:
            size, reads = folder.version.size, [names.split(path)[0] + "/"]
        if not changes.is_large(size, self._context.source.url):
            self.hashing.cancel(Purpose.CHECKSUMS, path)
            return await verify()
        basis = [each.sight for each in whole_set], folder
        work = self.hashing.queue(Work(Purpose.CHECKSUMS, path, basis, size, reads, verify))
        if not await self.hashing.ends_soon(work):
            return Wait("hashed", f"{Purpose.CHECKSUMS.value}, or wait their turn for that", quiet=True)
        return self.hashing.result(work, lambda wait: wait is None or wait.until != "readable")

    def _checksum_files(self, path: str, members: Sequence[Judged]) -> list[Judged]:
        trigger = self._context.trigger
        if not trigger.checksum:
            return []
        wanted = self._requirements(path)[trigger.companions.index(trigger.checksum)]
        return [each for each in members if wanted.matches(each.change.path)]

    async def _time_out(self, incomplete: Sequence[tuple[Outcome, list[Judged]]], used: set[str]) -> list[Outcome]:
        """Fail the sets that have waited for `incomplete_after`, and give the others their deadline."""
        context, limit = self._context, self._context.trigger.incomplete_after
        if limit is None:
            return []
        waits = await self._waits.since([outcome.judged.change for outcome, _ in incomplete], self._parked)
        outcomes = []
        for ((lead, wait), members), since in zip(incomplete, waits, strict=True):
            assert isinstance(wait, Wait)
            path, left = lead.change.path, since + limit - context.clock.wall()
            if path in used:
                continue
            if left > 0 or self._is_arriving(path):
                deadline = min(wait.deadline, context.clock.monotonic() + max(left, 0.05))
                outcomes.append(Outcome(lead, wait._replace(deadline=deadline)))
                continue
            is_marker = self._by_folder and "/" in path
            folder = await self._markers.folder(path) if is_marker else None
            if isinstance(folder, Wait):
                outcomes.append(Outcome(lead, folder))
                continue
            companions = [_decision(each) for each in members if each.change.path not in used]
            used.update([path, *(each.path for each in companions)])
            problem = f"its set is incomplete after {format_duration(limit)}: {wait.reason}"
            outcomes.append(
                Outcome(lead, _decision(lead)._replace(companions=companions, folder=folder, problem=problem))
            )
        return outcomes

    def _is_arriving(self, path: str) -> bool:
        """A companion that has come in time gets its guard window."""
        wants = self._pairing.wants_of(path) or ()
        return any(other not in self._parked for wanted in wants for other in self._matches(path, wanted, set()))


def _decision(parked: Judged) -> Decision:
    assert isinstance(parked.verdict, Write)
    return Decision(parked.change.path, parked.row, parked.verdict)


def _holds_the_same(member: Judged) -> bool:
    row = member.row
    return bool(row and not (row.gone or row.torn) and row.sha256 and row.sha256 == member.sight.sha256)
