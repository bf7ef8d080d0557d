"""Since when each incomplete set has waited, also across restarts."""

from collections.abc import Container, Sequence

from filecue.rules.changes import Change
from filecue.triggers.context import Context


class Waits:
    def __init__(self, context: Context) -> None:
        self._context = context
        # By lead, in wall time; None where only the store knows.
        self._since: dict[str, float | None] = {}
        self._has_recalled = False
        # Those that the store has yet to be told of.
        self.ended: list[str] = []

    def changed(self, path: str) -> None:
        if path in self._since:
            self._since[path] = None

    def end(self, path: str) -> None:
        if path in self._since:
            del self._since[path]
            self.ended.append(path)

    async def since(self, leads: Sequence[Change], present: Container[str]) -> list[float]:
        context, ledger = self._context, self._context.store.ledger
        if not self._has_recalled:
            self._since, self._has_recalled = dict.fromkeys(await ledger.waiting(context.key)), True
            # The look finds those that have gone meanwhile, and ends their waits.
            for path in (path for path in self._since if path not in present):
                context.source.hints.path(path)
        if self.ended:
            ended, self.ended = self.ended, []
            await ledger.end_waits(context.key, ended)
        if new := {each.path: each.version for each in leads if each.version and not self._since.get(each.path)}:
            self._since.update(zip(new, await ledger.waiting_since(context.key, list(new.items())), strict=True))
        return [self._since[each.path] or 0.0 for each in leads]
