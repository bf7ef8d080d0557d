"""Notices of sources that go down or come back."""

from collections.abc import Mapping, Set

from filecue.store.store import Store
from filecue.triggers.loop import PollLoop

# A shorter outage is not worth a mail.
_GRACE = 3.0


class Sentinel:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._told_down: set[int] | None = None

    def forget(self) -> None:
        """Another replica has been telling of some of the sources."""
        self._told_down = None

    async def look(self, loops: Mapping[int, PollLoop], troubled: Set[int], *, at_once: bool = False) -> None:
        told_down = self._told_down
        if told_down is None:
            told_down = self._told_down = set()
            told_down |= await self._store.notices.told_down()
        for key, loop in [(key, loops[key]) for key in sorted(troubled | told_down) if key in loops]:
            context = loop.context
            if not context.subscriptions or loops.get(key) is not loop:
                continue
            if loop.problem and key not in told_down:
                if at_once or context.clock.wall() - loop.status()["problem_since"] >= _GRACE:
                    told_down.add(key)
                    notices = context.notices(
                        "source_down", context.clock.wall(), path=context.source.url, reason=loop.problem
                    )
                    await self._store.notices.tell_of_source(key, notices, is_down=True)
            elif key in told_down and loop.last_pass and not loop.problem:
                told_down.discard(key)
                notices = context.notices("source_up", context.clock.wall(), path=context.source.url)
                await self._store.notices.tell_of_source(key, notices, is_down=False)
