"""Telling the files that were already there from arrivals, at a trigger's first start and after an edit."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from filecue.rules import names
from filecue.rules.selection import Selection, Spec
from filecue.rules.values import Triple


class Baseline(NamedTuple):
    """Files that came into a trigger's view at `since` (wall time), and haven't all been listed yet."""

    since: float
    # What the trigger selected until then; None at its first start.
    before: Spec | None
    unread: Sequence[str] = ("",)

    @property
    def is_move(self) -> bool:
        return self.since == MOVED.since


# For a tree at a new path. The known files that didn't come along make no events, and unknown ones are arrivals.
MOVED = Baseline(-math.inf, Spec(patterns=[]))


class Baselines:
    def __init__(self, baselines: Iterable[Baseline]) -> None:
        self.open = list(baselines)
        self._before = [Selection(each.before) if each.before else None for each in self.open]
        # The usual case, a first start, covers every path.
        firsts = [each.since for each in self.open if each.before is None and "" in each.unread]
        self._all_until = max(firsts, default=-math.inf)

    def existed(self, path: str, version: Triple, wall: float) -> bool:
        """Whether this file was there before the trigger could have seen it."""
        ctime = version[2] / 1e9
        if ctime <= self._all_until:
            return True
        # A ctime in the future is another machine's clock, and says nothing.
        return any(not each.since < ctime <= wall + 60 for each in self._covering(path) if not each.is_move)

    def left_unwatched(self, path: str) -> bool:
        """Whether a known file that is missing went while the patterns left it out."""
        return any(each.before is not None for each in self._covering(path))

    def after_pass(self, unread: Iterable[str]) -> list[Baseline]:
        """What is still open after a full pass that could read all but these folders."""
        narrowed = [
            each._replace(
                unread=sorted(
                    {
                        max(folder, other, key=len)
                        for folder in unread
                        for other in each.unread
                        if names.within(folder, other) or names.within(other, folder)
                    }
                )
            )
            for each in self.open
        ]
        return [each for each in narrowed if each.unread]

    def _covering(self, path: str) -> list[Baseline]:
        return [
            each
            for each, before in zip(self.open, self._before, strict=True)
            if not (before and before.wants(path)) and any(names.within(path, f) for f in each.unread)
        ]
