"""Folders with markers that lie in one another: the outermost is the unit, and their runs never overlap."""

from filecue.rules import names
from filecue.rules.changes import Wait
from filecue.rules.companions import Pairing
from filecue.rules.values import Row
from filecue.triggers.context import Context

_LOOK_AGAIN = 1.0


def folders_of(marker: str) -> list[str]:
    """The subfolders that hold it, from the outermost to its own."""
    parts = marker.split("/")[:-1]
    return ["/".join(parts[: length + 1]) for length in range(len(parts))]


class Nesting:
    def __init__(self, context: Context, pairing: Pairing) -> None:
        self._context = context
        self._pairing = pairing

    async def wait(self, marker: str) -> Wait | None:
        """For an open run in or below its folder, or a run of an outer one that is open or yet to come."""
        context = self._context
        *outer, own = folders_of(marker)
        coming = [path for folder in outer for path in self._pairing.inside(folder) if context.selection.is_lead(path)]
        coming += [path for path, row in await self._outer_markers(marker) if row.torn or row.firing is not None]
        if coming:
            reason = f"it lies in the folder of {coming[0]}, which goes first"
        elif await context.store.ledger.has_open(context.key, own):
            reason = "the last run of its folder, or of one in it, has not ended"
        else:
            return None
        return Wait("changed", reason, context.clock.monotonic() + _LOOK_AGAIN, quiet=True)

    async def was_handed_over(self, marker: str) -> bool:
        """Whether an outer folder has had its run just as it is now. That may begin before the marker is listed."""
        context = self._context
        for path, _ in await self._outer_markers(marker):
            if given := await context.store.ledger.last_folder(context.key, path):
                (sight,) = await context.source.look([names.split(path)[0] + "/"])
                if given.matches(sight):
                    return True
        return False

    async def _outer_markers(self, marker: str) -> list[tuple[str, Row]]:
        context, ledger = self._context, self._context.store.ledger
        paths = [
            path
            for folder in folders_of(marker)[:-1]
            for name in await ledger.page(context.key, folder, None)
            if context.selection.is_lead(path := names.join(folder, name))
        ]
        rows = await ledger.rows(context.key, paths) if paths else []
        return [(path, row) for path, row in zip(paths, rows, strict=True) if row]
