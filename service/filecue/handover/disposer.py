"""Seeing each intent through: claims before a run, and disposals after it."""

import math
from collections.abc import Callable, Sequence

from filecue.handover import targets
from filecue.handover.route import Route
from filecue.rules import delays, names
from filecue.rules.intents import Intent
from filecue.sources.protocol import Progress, Unreachable, lost_mount
from filecue.store.intents import Done, Placed, Retry, Step, Taken
from filecue.store.store import Store
from filecue.system import logs
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.system.wakeup import Wakeup

_SKIPPED = {"gone": "it is no longer there", "left": "it has changed or gone"}


class Disposer:
    """Works through one source's intents, so a target that hangs holds up no other source."""

    def __init__(self, route: Route, routes: Sequence[Route], store: Store, clock: Clock, metrics: Metrics) -> None:
        """`routes` are those of all triggers."""
        self._route = route
        self._routes = routes
        self._store = store
        self._clock = clock
        self._metrics = metrics
        self._log = logs.logger(trigger=route.name)
        self._wakeup = Wakeup()
        self._working = True
        self._when_ended: Callable[[], None] | None = None
        self.started = self.ended = False
        self._expecting_until = 0.0
        self._batch_may_be_stuck = False
        # The path and run id of each intent that has failed and not finished since.
        self.failing: set[tuple[str, str]] = set()
        # Those whose files it may have taken since its last write.
        self.unrecorded: list[Intent] = []
        store.listeners.intents[route.key] = self._wake
        store.listeners.called_off[route.key] = self._called_off

    @property
    def quiet(self) -> bool:
        return not self._working and self._clock.monotonic() > self._expecting_until

    def serve(self, route: Route) -> None:
        """After a reload. A move that is under way can't be cancelled, so a disposer is never replaced."""
        self._route, self._log = route, logs.logger(trigger=route.name)
        self._wake()

    def wind_down(self, when_ended: Callable[[], None]) -> None:
        """End after the step that is under way, so that another replica can go on."""
        self._when_ended = when_ended
        self._wakeup.set()

    def close(self) -> None:
        for listeners in (self._store.listeners.intents, self._store.listeners.called_off):
            del listeners[self._route.key]

    async def run(self) -> None:
        known = None
        while not self._when_ended:
            if known is not self._route:
                known = self._route
                # Known from the start, so that a mount that is lost before the first move is missed too.
                await self._learn_mounts(known.trigger.targets)
            await self._wakeup.wait(await self.step())
        self.ended, self._working = True, False
        self._when_ended()

    async def step(self) -> float:
        """Take the next step of some intents that are due. Returns how long until more are."""
        store, route = self._store, self._route
        self._working = True
        intents, upcoming = await store.intents.take_due(route.key)
        if not intents:
            if self._batch_may_be_stuck:
                self._batch_may_be_stuck = False
                await store.intents.part_batches(route.key)
            self._working = self._wakeup.is_set()
            return math.inf if upcoming is None else min(upcoming - self._clock.wall(), delays.LONGEST_RETRY)
        mounts = await self._learn_mounts([intent.folder for intent in intents if intent.folder and not intent.taken])
        steps: list[Step] = [await self._place(intent, mounts) for intent in intents if intent.unplaced]
        by_root: dict[str | None, list[Intent]] = {}
        for intent in await targets.mark([intent for intent in intents if not intent.unplaced], route, self._routes):
            by_root.setdefault(intent.file.root, []).append(intent)
        for root, group in by_root.items():
            steps += map(self._next, group, await self._move(root, group, mounts))
        await store.intents.advance(route.key, steps)
        self.unrecorded.clear()
        if route.trigger.batch and any(isinstance(step, Retry) and step.intent.claim for step in steps):
            self._batch_may_be_stuck = True
        for file in (step.intent.file for step in steps if isinstance(step, Done)):
            folder = names.split(file.present.rstrip("/"))[0]
            if file.root and folder != names.split(file.shown)[0]:
                await route.holder(file.root, mounts).tidy([folder])
        return 0.0

    async def give_back(self, store: Store) -> None:
        """After a lost lease, with the next store. An intent that has ended left nothing under its private name.

        So what is there was taken after a freeze, and is a later file that looks the same.
        """
        for root in {intent.file.root for intent in self.unrecorded}:
            # It waits for the move that was cut off.
            await self._move(root, [], frozenset())
        still_open = await store.intents.open_among(self._route.key, self.unrecorded)
        for intent in self.unrecorded:
            if intent.id not in still_open:
                await self._move(intent.file.root, [intent._replace(undo=True)], frozenset())
        self.unrecorded.clear()

    def _wake(self) -> None:
        self._working = True
        self._wakeup.set()

    async def _learn_mounts(self, folders: Sequence[str]) -> frozenset[str]:
        known = await self._store.intents.target_mounts(self._route.key)
        new = await self._route.source.target_mounts(list(set(folders))) - known - {"/"} if folders else set()
        if new:
            await self._store.intents.remember_target_mounts(self._route.key, new)
        return known | new

    async def _move(self, root: str | None, intents: Sequence[Intent], mounts: frozenset[str]) -> list[Progress]:
        self.unrecorded += [intent for intent in intents if not (intent.taken or intent.undo)]
        try:
            return await self._route.holder(root, mounts).dispose(intents, mounts)
        except Unreachable as error:
            return [Progress("failed", f"{error}: {root}" if root else str(error))] * len(intents)

    async def _place(self, intent: Intent, mounts: frozenset[str]) -> Step:
        """Make way in the working folder. A set whose names are taken keeps them, in a subfolder of its own."""
        folder, is_set = intent.folder or "", len(intent.unplaced) > 1
        # What a bare mount point holds says nothing of the working folder.
        if (intent.replaces or is_set) and (point := await self._lost_mount(folder, mounts)):
            return self._next(intent, Progress("failed", lost_mount(point)))
        for number, kept in enumerate(intent.replaces):
            removal = Intent(
                intent.firing, kept, f"{intent.id}-{number}", intent.run_id, "delete", None, intent.created
            )
            (progress,) = await self._move(kept.root, [removal], mounts)
            if progress.state == "taken":
                # Only the source's owner can write, and only to the owner is this still the file that was kept.
                await self._store.intents.advance(self._route.key, [])
                await self._move(kept.root, [removal._replace(taken=True)], mounts)
            elif progress.state == "blocked" and kept.root == folder:
                reason = f"can't replace {self._route.locate_file(kept)}: {progress.reason}"
                return self._next(intent, Progress("failed", reason))
        is_taken = is_set and await self._route.source.occupied(folder, intent.unplaced)
        return Placed(intent, intent.own_subfolder if is_taken else "")

    async def _lost_mount(self, folder: str, mounts: frozenset[str]) -> str | None:
        source = self._route.source
        (real,) = await source.resolve([folder])
        if not (holding := [point for point in mounts if names.within(real, point)]):
            return None
        (present,) = await source.target_mounts([real])
        return next((point for point in holding if not names.within(present, point)), None)

    def _next(self, intent: Intent, progress: Progress) -> Step:
        state, reason, file = progress.state, progress.reason, intent.file
        if state == "taken":
            to = progress.destination
            return Taken(intent, to, targets.reservation(intent, to, self._route, self._routes) if to else None)
        if state == "waits" and intent.waits_in_vain:
            state, reason = "failed" if intent.taken else "blocked", f"{reason}, and no trigger there takes it away"
        now = self._clock.wall()
        delay = delays.retry_delay(now - intent.created)
        about = {"path": self._route.locate_file(file), "run_id": intent.run_id}
        is_news = names.printable(reason) != intent.reason
        if state in ("blocked", "failed"):
            self.failing.add((file.relative, intent.run_id))
            self._metrics.disposals.labels(self._route.name, "failed").inc()
            if is_news:
                event = "claim_failed" if intent.claim else "disposal_failed"
                self._log.error(event, **about, reason=f"{reason}; it will be tried again")
            return Retry(intent, delay, reason, untouched=state == "blocked")
        if state == "waits":
            if is_news:
                self._log.info("disposal_waiting", **about, reason=reason)
            return Retry(intent, min(delay, 1.0), reason, untouched=not intent.taken)
        # Only the trigger can tell a touched file from a new delivery, so wait for its verdict.
        if state == "unsure" and (file.root or self._route.selection.wants(file.relative)):
            if now - intent.created < self._route.trigger.rule.patience:
                delay = min(delay, 1.0)
                self._expecting_until = self._clock.monotonic() + delay + 0.1
            return Retry(intent, delay, reason, untouched=True)

        if state == "gone" and intent.taken:
            reason = f"it is neither at its destination nor in its folder, as {intent.private_name}"
            self._log.warning("file_untraced", **about, reason=reason)
        outcome = {"done": "deleted" if intent.kind == "delete" else "moved", "gone": "gone"}.get(state, "left")
        self.failing.discard((file.relative, intent.run_id))
        if not intent.claim:
            self._report(about, outcome, intent.destination, claimed=bool(file.root))
        elif outcome == "moved":
            self._log.info("file_claimed", **about, to=intent.destination)
        return Done(intent, outcome, progress.published)

    def _called_off(self, path: str, run_id: str) -> None:
        self.failing.discard((path, run_id))
        self._report({"path": self._route.locate(path), "run_id": run_id}, "left", None)

    def _report(self, about: dict[str, str], outcome: str, destination: str | None, *, claimed: bool = False) -> None:
        self._metrics.disposals.labels(self._route.name, outcome).inc()
        if claimed and outcome == "left":
            # No trigger will come back to it, and a chain ends here.
            self._log.warning("disposal_skipped", **about, reason="it has changed, so it stays in the working folder")
        elif outcome in _SKIPPED:
            self._log.info("disposal_skipped", **about, reason=_SKIPPED[outcome])
        else:
            self._log.info(f"file_{outcome}", **about, **({"to": destination} if destination else {}))
