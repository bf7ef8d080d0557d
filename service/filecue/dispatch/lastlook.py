"""The look at a run's files just before each attempt."""

from collections.abc import Sequence
from typing import NamedTuple

from filecue.handover.route import Route
from filecue.rules.runs import Run, RunFile
from filecue.rules.values import Sight, Version
from filecue.sources.protocol import Source, Unreachable
from filecue.store.store import Store

# So many files can be looked at on the event loop.
_GLANCED_AT = 8


class Findings(NamedTuple):
    # By path: superseded or vanished.
    withdrawn: dict[str, str]
    # The absolute path of a file that can't be handed over just now, and why.
    obstacle: tuple[str, str] | None = None
    # Why the run can never be attempted.
    problem: str | None = None


async def last_look(route: Route, store: Store, run: Run) -> Findings:
    files = [file for file in run.files if file.event != "deleted" and file.role not in ("inside", "matched")]
    source = route.source
    if len(files) <= _GLANCED_AT and all(
        source.is_ready(each.root, each.present, each.given.version) for each in files
    ):
        return Findings({})
    sights: dict[RunFile, Sight] = {}
    for root in {file.root for file in files}:
        group = [file for file in files if file.root == root]
        try:
            holder = route.holder(root, await store.intents.target_mounts(route.key) if root else ())
            sights.update(zip(group, await _look(holder, group), strict=True))
        except Unreachable as error:
            if not root:
                raise
            return Findings({}, (root, str(error)))

    # A file that has been absent or torn is a new delivery, whatever it holds, and the trigger will give it a run.
    changed = [file.relative for file in files if not file.root and sights[file].version != file.given.version]
    rows = await store.ledger.rows(run.source, changed) if changed else []
    redelivered = {
        path
        for path, row in zip(changed, rows, strict=True)
        if (row and (row.gone or row.torn)) or path in source.hints.absent
    }

    withdrawn, obstacle, problem = {}, None, None
    for file in files:
        sight = sights[file]
        if not sight.problem and (file.relative in redelivered or not file.given.matches(sight)):
            if file.root and not (sight.absent and file.is_lead):
                # No trigger will come back to it, so this must not end quietly.
                problem = f"{route.locate_file(file)} has {'gone' if sight.absent else 'changed'} since it was claimed"
            else:
                withdrawn[file.relative] = "vanished" if sight.absent else "superseded"
        elif (sight.problem or sight.writing) and run.batch and run.attempt == 1 and not (run.done or file.root):
            # It goes back to its trigger, so that it holds up neither its batch nor the follow-up.
            withdrawn[file.relative] = "superseded"
        elif sight.problem or sight.writing:
            obstacle = route.locate_file(file), sight.problem or "it is open for writing"
    return Findings(withdrawn, obstacle, problem)


async def _look(source: Source, files: Sequence[RunFile]) -> list[Sight]:
    sights = await _inspect_all(source, [(file.present, file.given.version, False) for file in files])
    # New metadata alone, as a `chown` of the whole volume leaves, must not give a version a second run.
    doubtful = [
        number
        for number, (file, sight) in enumerate(zip(files, sights, strict=True))
        if file.given.sha256
        and not sight.sha256
        and sight.version
        and sight.version != file.given.version
        and sight.version.size == file.given.version.size
    ]
    hashed = await _inspect_all(source, [(files[number].present, sights[number].version, True) for number in doubtful])
    for number, sight in zip(doubtful, hashed, strict=True):
        sights[number] = sight if sight.sha256 or not sight.version else sight._replace(writing=True)
    return sights


async def _inspect_all(source: Source, files: Sequence[tuple[str, Version | None, bool]]) -> list[Sight]:
    sights: list[Sight] = []
    while len(sights) < len(files):
        sights += await source.inspect(files[len(sights) :])
    return sights
