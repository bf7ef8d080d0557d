"""The poll loop: one task for each source of each trigger. What a pass does depends on the trigger's type."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from filecue.rules import delays
from filecue.rules.changes import Change
from filecue.sources.protocol import SWAPPED, Replaced, Unreachable
from filecue.store.arrivals import Arrival
from filecue.store.database import StateError
from filecue.store.firings import Plan
from filecue.system import boundaries
from filecue.system.metrics import Metrics
from filecue.triggers.account import Account
from filecue.triggers.context import Context
from filecue.triggers.requests import Requests
from filecue.triggers.standing import Standing

# How many waiting files, and how many unreadable folders, a source's status names.
MOST_SHOWN = 10


@dataclass
class Shared:
    """What all loops of a process have in common."""

    metrics: Metrics
    once: bool
    # The full passes that are under way, which the adaptive delay multiplies by.
    running: int = 0
    # The sources whose status has yet to reach the store.
    changed: set[int] = field(default_factory=set)
    # Those that had a problem when last tried, so that nobody need ask each of thousands.
    troubled: set[int] = field(default_factory=set)


class PollLoop(ABC):
    def __init__(self, context: Context, standing: Standing, plan: Plan, shared: Shared) -> None:
        self.context = context
        self.plan = plan
        self.standing = standing
        self._shared = shared
        self._once = shared.once
        self._account = Account(context, shared.metrics)
        # A pass that is owed, and the one that `poll` asks for.
        self._next_pass = 0.0
        self._next_poll = math.inf
        self._troubled_since: float | None = None
        self._backoff = boundaries.Backoff()
        self._down = False
        self._working = False
        self._is_open = self._is_in_window = self._polls = True
        # An operator's paused or stopped.
        self.mode: str | None = None
        # The wall time of the next scheduled pass, and why it comes.
        self.scheduled = math.inf, ""
        self._in_pass = False
        self._after_step: Callable[[], None] = lambda: None
        self._reason: str | None = None
        self._requests = Requests()
        # The interval of the last request that can wait; and the last pass's end, duration and passes under way.
        self._pace = math.inf
        self._effort = 0.0, 0.0, 0
        # The time that the present pass has spent on the files that it found, which says nothing of what a pass costs.
        self._seconds_on_files = 0.0
        # When the last pass that had been asked for ended.
        self._served_at = 0.0
        # How many full passes have begun, and the number of the last that could read everything.
        self.passes_begun = self.whole_passes = 0
        # The first full pass has ended, one way or the other.
        self.tried = False

    @property
    def problem(self) -> str | None:
        """Why the source isn't whole."""
        return self._account.problem

    @property
    def last_pass(self) -> float:
        """The wall time at which the last full pass ended."""
        return self._account.last_pass

    @property
    @abstractmethod
    def unread(self) -> Mapping[str, str]:
        """The subfolders that can't be read, with the reason."""

    @property
    def settling(self) -> int:
        return 0

    @property
    def is_whole(self) -> bool:
        """All that it has tried to read, it could."""
        return not (self.problem or self.unread)

    @property
    def quiet(self) -> bool:
        """Nothing is under way, and nothing that it knows of will settle."""
        is_idle = self._down or not (self._is_open and self._is_expecting())
        return self.tried and not self._working and is_idle and not self._owes_pass()

    @property
    def has_notifications(self) -> bool:
        return False

    @property
    def is_calm(self) -> bool:
        """No guard window is running."""
        return not self._is_expecting()

    @property
    @abstractmethod
    def fired(self) -> int:
        """How many times it has started its jobs."""

    async def arriving(self) -> list[Arrival]:
        """The whole files and sets that have come and not yet fired."""
        return []

    def tracked_paths(self) -> list[str]:
        return []

    def refocus(self) -> None:
        """The selection has changed."""
        self.context.folders.keep_only(self.context.selection.enters)
        self.context.folders.touch_all()
        self.context.source.refocus()

    def put_under(self, after_step: Callable[[], None]) -> None:
        """From now on it does nothing until it is told its times."""
        self._after_step, self._next_pass = after_step, math.inf
        self._is_open = self._is_in_window = False

    def set_times(self, *, is_open: bool, polls: bool) -> None:
        self._is_in_window, is_open = is_open, is_open and not self.mode
        if (is_open, polls) != (self._is_open, self._polls):
            self._shared.changed.add(self.context.key)
            self._is_open, self._polls = is_open, polls
            self.context.source.hints.wakeup.set()

    def rest(self) -> None:
        """Unless a pass has been asked for, the start has nothing to wait for."""
        self.tried = self.tried or not self._requests.last

    def request_pass(self, reason: str, *, even_if_closed: bool = False, pace: float | None = None) -> int:
        """Returns a ticket. A pass that fails is tried again, for as long as the loop is open.

        One that is asked for at a `pace` waits out the adaptive delay, if the last took longer than that.
        """
        self._reason = reason
        if pace:
            self._pace = pace
            self._next_pass = min(self._next_pass, self._end_of_rest())
        else:
            self._next_pass = 0.0
        self.context.source.hints.wakeup.set()
        return self._requests.add(urgent=not pace, even_if_closed=even_if_closed)

    def _end_of_rest(self) -> float:
        end, duration, running = self._effort
        if self._in_pass:
            return math.inf
        return end + delays.pass_delay(self._pace, duration, running) if duration > self._pace else 0.0

    def has_answered(self, ticket: int) -> bool:
        """That pass has ended, one way or the other."""
        return self._requests.answered >= ticket

    def is_through(self, ticket: int) -> bool:
        """That pass is complete, and what it found has had its guard window."""
        return self._requests.served >= ticket

    def _owes_pass(self) -> bool:
        return not self.mode and self._requests.is_owed(is_open=self._is_open)

    def recall(self, status: Mapping[str, Any]) -> None:
        """What it said of itself before a restart or a reload."""
        self._account.recall(status)
        self.context.source.recall_open_files(status.get("open_files", {}))

    def status(self) -> dict[str, Any]:
        now, wall = self.context.clock.monotonic(), self.context.clock.wall()
        passes = [self.scheduled]
        if self._is_open:
            passes.append(
                (wall + max(self._next_pass - now, 0), "retry" if self._down else self._reason or "it is owed")
            )
            passes += [(wall + max(self._next_poll - now, 0), "poll")] if self._polls and not self._down else []
        upcoming, why = min(passes)
        source = self.context.source
        return {
            **self._account.facts,
            "checking": self._in_pass,
            "detection": "inotify" if source.notified else "probe" if source.probe_interval < math.inf else "poll",
            "settling": self.settling,
            "open_files": source.open_files(),
            "problem": self.problem,
            "unreadable": dict(islice(self.unread.items(), MOST_SHOWN)),
            **({"next_pass": upcoming, "next_pass_reason": why} if upcoming < math.inf else {}),
        }

    def change_of(self, path: str) -> Change | None:
        """If it is settling or waiting."""
        return None

    def set_mode(self, mode: str | None) -> None:
        if self.mode and not mode and self._polls:
            self._next_pass, self._reason = 0.0, "it has been resumed"
        self.mode = mode
        self.set_times(is_open=self._is_in_window, polls=self._polls)
        self.tried = self.tried or bool(mode)

    async def arm(self) -> None:  # noqa: B027
        """Undo an end that it has come to by itself."""

    def close(self) -> None:
        """After its task has ended for good."""
        self.context.source.close()
        for listeners in (self.context.store.listeners.look_again, self.context.store.listeners.succeeded):
            listeners.pop(self.context.key, None)

    def accept(self) -> None:
        self.standing.accepted = True
        self._next_pass = 0.0
        self.context.source.hints.wakeup.set()

    async def run(self) -> None:
        while True:
            await self.step()
            await self.context.source.hints.wakeup.wait(self.next_step() - self.context.clock.monotonic())

    def next_step(self) -> float:
        """When there is something to do, unless a hint comes first."""
        if not self._is_open:
            return 0.0 if self._owes_pass() else math.inf
        if self._down:
            return self._next_pass
        return min(self._next_pass, self._next_poll if self._polls else math.inf, self._next_look())

    async def step(self) -> None:
        """Do what is due."""
        requests = self._requests
        ticket, before = requests.answered, (self.passes_begun, self.settling, self.problem)
        self._working = True
        try:
            if self._is_pass_due():
                ticket = requests.last
                await self._full_pass()
                requests.serve(ticket)
                if ticket < requests.last:
                    self._next_pass = min(self._next_pass, self._end_of_rest())
            if self._is_open and not self._down:
                await self._between_passes()
        except Replaced:
            self._next_pass = 0.0
            self.context.folders.touch_all()
        except (Unreachable, StateError) as error:
            requests.answered = ticket
            self._go_down(str(error))
        except Exception as error:
            requests.answered = ticket
            about = {"trigger": self.context.name, "path": self.context.source.url}
            reason = boundaries.contain(self._shared.metrics, "pass", error, **about)
            self._go_down(reason, self._backoff.next_pause())
        self._working = False
        if (self.passes_begun, self.settling, self.problem) != before:
            self._shared.changed.add(self.context.key)
        self._after_step()

    def _is_pass_due(self) -> bool:
        now = self.context.clock.monotonic()
        if self._owes_pass() or (self._is_open and now >= self._next_pass):
            return True
        if not self._is_open or self._down:
            return False
        return (self._polls and now >= self._next_poll) or self._is_pass_hinted()

    @abstractmethod
    async def _scan(self) -> Mapping[str, object]:
        """The work of a full pass. Returns what the log is to say of it."""

    @abstractmethod
    def _poll_interval(self, duration: float) -> float:
        """The least delay after a pass that took this long."""

    @abstractmethod
    async def _between_passes(self) -> None: ...

    @abstractmethod
    def _next_look(self) -> float:
        """When `_between_passes` has something to do."""

    @abstractmethod
    def _is_expecting(self) -> bool: ...

    def _is_pass_hinted(self) -> bool:
        return bool(self.context.source.hints.full_pass)

    async def _full_pass(self) -> None:
        context, shared = self.context, self._shared
        hints = context.source.hints
        reason = self._reason or hints.full_pass or ("it is due" if self.tried else "start-up")
        self._reason = hints.full_pass = None
        self.passes_begun += 1
        hints.folders.clear()
        began = context.clock.monotonic()
        self._next_pass = math.inf
        shared.running += 1
        self._in_pass = True
        self._seconds_on_files = 0.0
        try:
            found = await self._scan()
            running = shared.running
        finally:
            shared.running -= 1
            self._in_pass = False
        now = context.clock.monotonic()
        cost = now - began - self._seconds_on_files
        self._effort = now, cost, running
        if not self._once:
            self._next_poll = now + delays.pass_delay(self._poll_interval(cost), cost, running)
        self._down = False
        self._set_problem(SWAPPED if self.standing.swapped else None)
        if not self.unread:
            self._troubled_since, self.whole_passes = None, self.passes_begun
        if self._requests.served < self._requests.last:
            self._served_at = now
        self.tried = True
        self._account.pass_ended(reason, found, now - began)

    def _go_down(self, reason: str, least_delay: float = 0.0) -> None:
        now = self.context.clock.monotonic()
        self._down = self.tried = True
        self._next_pass = math.inf if self._once else now + max(self._retry_delay(now), least_delay)
        self.context.folders.touch_all()
        self._set_problem(reason)

    def _set_problem(self, problem: str | None) -> None:
        self._account.set_problem(problem)
        (self._shared.troubled.add if problem else self._shared.troubled.discard)(self.context.key)

    def _retry_delay(self, now: float) -> float:
        if self._troubled_since is None:
            self._troubled_since = now
        return min(delays.retry_delay(now - self._troubled_since), self.context.trigger.poll or math.inf)
