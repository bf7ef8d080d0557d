"""From how far a claim or a disposal has got to what is recorded, logged and counted of it."""

from collections.abc import Sequence

from filecue.handover import targets
from filecue.handover.route import Route
from filecue.rules import delays, names
from filecue.rules.intents import Intent, Lingering
from filecue.sources.protocol import Progress
from filecue.store.intents import Done, Retry, Step, Taken
from filecue.system import logs
from filecue.system.clock import Clock
from filecue.system.metrics import Metrics

_SKIPPED = {"gone": "it is no longer there", "left": "it has changed or gone"}
# An intent that waits for something which will soon pass is tried this often.
_SOON = 1.0


class NextSteps:
    def __init__(self, route: Route, routes: Sequence[Route], clock: Clock, metrics: Metrics) -> None:
        """`routes` are those of all triggers."""
        self.route = route
        self._routes = routes
        self._clock = clock
        self._metrics = metrics
        # The path and run id of each intent that has failed and not finished since.
        self.failing: set[tuple[str, str]] = set()
        # The monotonic time by which the trigger's verdict on a file is expected.
        self.expecting_until = 0.0
        # By id, for each intent that has copied in vain: the monotonic time of its next try, and its last step.
        self._resting: dict[str, tuple[float, Retry]] = {}

    def after(self, intent: Intent, progress: Progress) -> Step:
        state, reason = progress.state, progress.reason
        if state == "taken":
            to = progress.destination
            reserve = targets.reservation(intent, to, self.route, self._routes) if to else None
            may_grow = progress.blind and self.route.trigger.linger > 0 and intent.kind != "return"
            return Taken(intent, to, reserve, lingers=may_grow)
        if state == "waits" and intent.waits_in_vain:
            reason = f"{reason}, and no trigger there takes it away"
            return self._failed(intent, Progress("failed" if intent.taken else "blocked", reason))
        if state in ("blocked", "failed"):
            return self._failed(intent, progress)
        delay = delays.retry_delay(self._age(intent))
        if state == "waits":
            if names.printable(reason) != intent.reason:
                self._log(intent).info("disposal_waiting", reason=reason)
            return Retry(intent, min(delay, _SOON), reason, untouched=not intent.taken)
        # Only the trigger can tell a touched file from a new delivery, so wait for its verdict.
        if state == "unsure" and (intent.file.is_claimed or self.route.selection.wants(intent.file.relative)):
            if self._age(intent) < self.route.trigger.rule.patience:
                delay = min(delay, _SOON)
                self.expecting_until = self._clock.monotonic() + delay + 0.1
            return Retry(intent, delay, reason, untouched=True)
        return self._done(intent, progress)

    def again(self, intent: Intent) -> Retry:
        """Have an intent tried again now that its file's new version is on record, unless that keeps changing."""
        delay = delays.retry_delay(self._age(intent)) if intent.reason else 0.0
        return Retry(intent, delay, "it keeps changing", untouched=True)

    def rest(self, intent: Intent) -> Retry | None:
        """Put an intent off once more if its last try has wasted so much that it isn't to be repeated yet."""
        until, last = self._resting.get(intent.id, (0.0, None))
        left = until - self._clock.monotonic()
        if last is None or left <= 0 or intent.undo:
            self._resting.pop(intent.id, None)
            return None
        return last._replace(intent=intent, delay=min(left, delays.LONGEST_RETRY), put_back=None)

    def called_off(self, path: str, run_id: str) -> None:
        self.failing.discard((path, run_id))
        self._count("left")
        log = logs.logger(trigger=self.route.name, path=self.route.locate(path), run_id=run_id)
        log.info("disposal_skipped", reason=_SKIPPED["left"])

    def _failed(self, intent: Intent, progress: Progress) -> Retry:
        self.failing.add((intent.file.relative, intent.run_id))
        self._count("failed")
        if names.printable(progress.reason) != intent.reason:
            event = "claim_failed" if intent.claim else "disposal_failed"
            self._log(intent).error(event, reason=f"{progress.reason}; it will be tried again")
        age = self._age(intent)
        retry = Retry(intent, delays.retry_delay(age), progress.reason, untouched=progress.state == "blocked")
        retry = retry._replace(put_back=progress.put_back)
        if progress.wasted:
            self._resting[intent.id] = self._clock.monotonic() + delays.after_wasted_copy(age, progress.wasted), retry
        return retry

    def _done(self, intent: Intent, progress: Progress) -> Done:
        if progress.state == "gone" and intent.taken:
            reason = f"it is neither at its destination nor in its folder, as {intent.private_path}"
            self._log(intent).warning("file_untraced", reason=reason)
        outcomes = {"done": "deleted" if intent.kind == "delete" else "moved", "gone": "gone"}
        outcome = outcomes.get(progress.state, "left")
        self.failing.discard((intent.file.relative, intent.run_id))
        self._report(intent, outcome)
        now = self._clock.wall()
        lingering = _lingering(intent, progress, now) if intent.lingers and progress.state == "done" else None
        is_folder_left = intent.file.is_aside and (progress.has_company or progress.state != "done")
        return Done(intent, outcome, progress.published, lingering, now + self.route.trigger.settle, is_folder_left)

    def _report(self, intent: Intent, outcome: str) -> None:
        log = self._log(intent)
        if intent.claim:
            if outcome == "moved":
                log.info("file_claimed", to=intent.destination)
            return
        if intent.kind == "return":
            if outcome == "moved":
                log.info("file_put_back")
            return
        self._count(outcome)
        if outcome == "left" and intent.file.root:
            # No trigger will come back to it, and a chain ends here.
            log.warning("disposal_skipped", reason="it has changed, so it stays in the working folder")
        elif outcome in _SKIPPED:
            log.info("disposal_skipped", reason=_SKIPPED[outcome])
        else:
            log.info(f"file_{outcome}", **({"to": intent.destination} if intent.destination else {}))

    def _count(self, outcome: str) -> None:
        self._metrics.disposals.labels(self.route.name, outcome).inc()

    def _log(self, intent: Intent) -> logs.Logger:
        return logs.logger(trigger=self.route.name, path=self.route.locate_file(intent.file), run_id=intent.run_id)

    def _age(self, intent: Intent) -> float:
        return self._clock.wall() - intent.created


def _lingering(intent: Intent, progress: Progress, now: float) -> Lingering | None:
    """Return what a writer that still has the file open would add to: the original, wherever that is now."""
    if progress.kept:
        file = intent.file._replace(claimed_as=progress.kept)
    elif intent.destination and not intent.claim:
        root, name = intent.published_as
        file = intent.file._replace(root=root, claimed_as=name)
    else:
        return None
    if progress.renamed_as:
        file = file._replace(given=file.given._replace(version=progress.renamed_as))
    return Lingering(intent.id, intent.run_id, intent.firing, file, is_hidden=progress.kept is not None, since=now)
