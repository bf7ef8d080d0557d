"""Telling at one look which files may still be growing, for conditions, which keep no guard window for each file."""

from collections.abc import Sequence

from filecue.handover.route import Route
from filecue.handover.twins import held_by_twins
from filecue.rules.units import format_duration
from filecue.rules.values import Version
from filecue.sources.protocol import Source

_OPENED_AT_ONCE = 1024
_NO_TIME = "the server states no time, so it may still be growing"


def not_still(settle: float) -> str:
    return f"it has not been still for {format_duration(settle)}"


async def unfinished_among(
    route: Route, source: Source, files: Sequence[tuple[str, Version]], wall: float
) -> dict[str, str]:
    """Return the reason for each file that has a writer or a temporary twin. `source` must have listed them."""
    reasons = await held_by_twins(route, source, files, wall, just_listed=True)
    for start in range(0, len(files), _OPENED_AT_ONCE):
        written = await route.source.being_written(files[start : start + _OPENED_AT_ONCE])
        reasons |= dict.fromkeys(written, "it is still open for writing")
    return reasons


async def unsettled_among(
    route: Route, source: Source, files: Sequence[tuple[str, Version]], wall: float
) -> dict[str, str]:
    """Return the reason for each file that is unfinished, or whose own time shows a change within `settle`."""
    settle = route.trigger.settle
    young = {path: not_still(settle) for path, version in files if settle and wall - version.changed_at < settle}
    young |= {path: _NO_TIME for path, version in files if not version.has_mtime}
    others = [(path, version) for path, version in files if path not in young]
    return young | await unfinished_among(route, source, others, wall)
