"""The change of day for a source whose path or patterns hold the date.

A view is let go of only when a whole pass has been made after its end, and none of its files is still on its way.
"""

from filecue.rules import dated
from filecue.rules.dated import DatedSelection, View
from filecue.rules.templates import RenderError
from filecue.triggers.loop import PollLoop


class Turning:
    def __init__(self, loop: PollLoop) -> None:
        assert isinstance(loop.context.selection, DatedSelection)
        self._loop = loop
        self._selection = loop.context.selection
        self.next_step = self._selection.dates.next_step
        self.mark = dated.mark(loop.context.key, loop.context.trigger.patterns)
        # The views in order, each with a time at which it held.
        self._views: dict[View, float] = {}
        self._sampled = 0.0
        # The number of whole passes after which old views are next looked at.
        self._review_at = 0

    @property
    def is_due(self) -> bool:
        return len(self._views) > 1 and self._loop.whole_passes >= self._review_at

    def resume(self, since: float) -> None:
        self._sampled = since

    async def step(self, wall: float) -> bool:
        """Says whether the selection has turned to another view."""
        if self.is_due:
            await self._let_go()
        before = list(self._views)
        for when in self._selection.dates.steps(self._sampled, wall):
            try:
                view = self._selection.dates.view(when)
            except RenderError as error:
                self._loop.context.log.error("date_failed", path=self._loop.context.source.url, reason=str(error))
                break
            self._views[view] = self._views.pop(view, when)
        self._sampled = wall
        if list(self._views) == before:
            return False
        if self._loop.context.trigger.type == "condition":
            # It measures what is selected now.
            self._views = dict([self._views.popitem()])
        self._review_at = self._loop.passes_begun + 1
        self._turn()
        return True

    async def _let_go(self) -> None:
        context = self._loop.context
        self._review_at = self._loop.passes_begun + 1
        # Both ways round, as a file may pass from the one to the other meanwhile.
        paths = self._loop.tracked_paths()
        paths += await context.store.timetable.held_paths(context.key) + self._loop.tracked_paths()
        *old, present = self._views
        is_present = self._selection.only(present)
        paths = [path for path in paths if not is_present(path)]
        for view in old:
            if not (paths and any(map(self._selection.only(view), paths))):
                del self._views[view]
        if len(self._views) <= len(old):
            self._turn()
            await context.store.timetable.mark([context.key], self.mark, min(self._views.values()))

    def _turn(self) -> None:
        if self._selection.views != list(self._views):
            self._selection.turn_to(list(self._views))
            self._loop.refocus()
