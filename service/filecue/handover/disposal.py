"""Deciding where files go after their jobs, and seeing each intent through."""

import math
import os
import re
from collections.abc import Sequence

from filecue.config.models import Disposal
from filecue.handover.route import Route
from filecue.rules import delays, names
from filecue.rules.intents import Intent
from filecue.rules.templates import Context, RenderError, template
from filecue.sources.protocol import Progress, Unreachable
from filecue.store.firings import Dispose
from filecue.store.intents import Done, Retry, Step, Taken
from filecue.store.store import Store
from filecue.system import logs
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics
from filecue.system.wakeup import Wakeup

_MAY_BE_ABSOLUTE = re.compile(r"""\{%|%FileName%|\{\{(\W*(params|file\.(dir|path))|[^}]*['"]/)""")
_SKIPPED = {"gone": "it is no longer there", "left": "it has changed or gone"}


def plan(disposal: Disposal, context: Context) -> Dispose | None:
    """Raises RenderError for a target that can't be rendered, or that a file's name would lead astray."""
    if disposal.kind is None:
        return None
    if disposal.kind != "move":
        return Dispose(disposal.kind, {})
    target = template(disposal.target)
    folders = {}
    for file in context.files:
        rendered = target.render(context, file)
        # `...csv` has the stem `..`.
        if "\0" in rendered or rendered.split("/").count("..") > target.text.split("/").count(".."):
            raise RenderError(f"the move target would leave its folder: {rendered}")
        if not target.fixed_start and not _MAY_BE_ABSOLUTE.match(target.text):
            # `{{ file.suffix }}/x` for a name with no suffix.
            rendered = rendered.lstrip("/")
        folders[file["relative"]] = disposal.resolve(rendered)
    return Dispose("move", folders)


class Disposer:
    """Works through one source's intents, so a target that hangs holds up no other source."""

    def __init__(self, route: Route, siblings: Sequence[Route], store: Store, clock: Clock, metrics: Metrics) -> None:
        """`siblings` are all of the trigger's routes."""
        self._route = route
        self._siblings = siblings
        self._store = store
        self._clock = clock
        self._metrics = metrics
        self._log = logs.logger(trigger=route.name)
        self._wakeup = Wakeup()
        self._working = True
        self._expecting_until = 0.0
        # The path and run id of each intent that has failed and not finished since.
        self.failing: set[tuple[str, str]] = set()
        store.listeners.intents[route.key] = self._wake
        store.listeners.called_off[route.key] = self._report

    @property
    def quiet(self) -> bool:
        return not self._working and self._clock.wall() > self._expecting_until

    async def run(self) -> None:
        # Known from the start, so that a mount that is lost before the first move is missed too.
        await self._learn_mounts(self._route.trigger.targets)
        while True:
            await self._wakeup.wait(await self.step())

    async def step(self) -> float:
        """Take the next step of some intents that are due. Returns how long until more are."""
        store, route = self._store, self._route
        self._working = True
        intents, upcoming = await store.intents.claim(route.key)
        if not intents:
            self._working = self._wakeup.is_set()
            return math.inf if upcoming is None else upcoming - self._clock.wall()
        mounts = await self._learn_mounts([intent.folder for intent in intents if intent.folder and not intent.taken])
        try:
            progress = await route.source.dispose(intents, mounts)
        except Unreachable as error:
            progress = [Progress("failed", str(error))] * len(intents)
        await store.intents.advance(route.key, list(map(self._next, intents, progress)))
        return 0.0

    def _wake(self) -> None:
        self._working = True
        self._wakeup.set()

    async def _learn_mounts(self, folders: Sequence[str]) -> frozenset[str]:
        if not (folders or self._route.trigger.targets):
            return frozenset()
        known = await self._store.intents.target_mounts(self._route.key)
        new = await self._route.source.target_mounts(list(set(folders))) - known - {"/"}
        if new:
            await self._store.intents.remember_target_mounts(self._route.key, new)
        return known | new

    def _next(self, intent: Intent, progress: Progress) -> Step:
        state, reason = progress.state, progress.reason
        if state == "taken":
            return Taken(intent, progress.destination, self._reservation(progress.destination))
        now = self._clock.wall()
        delay = delays.retry_delay(now - intent.created)
        if state in ("blocked", "failed"):
            self.failing.add((intent.path, intent.run_id))
            self._metrics.disposals.labels(self._route.name, "failed").inc()
            if names.printable(reason) != intent.reason:
                self._log.error(
                    "disposal_failed",
                    path=self._route.locate(intent.path),
                    run_id=intent.run_id,
                    reason=f"{reason}; it will be tried again",
                )
            return Retry(intent, delay, reason, untouched=state == "blocked")
        # Only the trigger can tell a touched file from a new delivery, so wait for its verdict.
        if state == "unsure" and self._route.selection.wants(intent.path):
            if now - intent.created < self._route.trigger.rule.patience:
                delay = min(delay, 1.0)
                self._expecting_until = now + delay + 0.1
            return Retry(intent, delay, reason, untouched=True)

        if state == "gone" and intent.taken:
            reason = f"it is neither at its destination nor in its folder, as {intent.private_name}"
            self._log.warning(
                "file_untraced", path=self._route.locate(intent.path), run_id=intent.run_id, reason=reason
            )
        outcome = {"done": "deleted" if intent.kind == "delete" else "moved", "gone": "gone"}.get(state, "left")
        self._report(intent.path, intent.run_id, outcome, intent.destination)
        return Done(intent, outcome, progress.version)

    def _report(self, path: str, run_id: str, outcome: str = "left", destination: str | None = None) -> None:
        self.failing.discard((path, run_id))
        self._metrics.disposals.labels(self._route.name, outcome).inc()
        about = {"path": self._route.locate(path), "run_id": run_id}
        if outcome in _SKIPPED:
            self._log.info("disposal_skipped", **about, reason=_SKIPPED[outcome])
        else:
            self._log.info(f"file_{outcome}", **about, **({"to": destination} if destination else {}))

    def _reservation(self, destination: str | None) -> tuple[int, str] | None:
        """The ledger row by which this trigger will know its own file, if it is to land where the trigger looks."""
        for route in self._siblings if destination else ():
            path = route.source.relative(destination or "")
            if path and route.selection.enters(os.path.dirname(path)):
                return route.key, path
        return None
