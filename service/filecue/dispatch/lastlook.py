"""The look at a run's files just before each attempt."""

from collections.abc import Sequence
from typing import NamedTuple

from filecue.rules.runs import Run
from filecue.rules.values import Sight, Version
from filecue.sources.protocol import Source
from filecue.store.ledger import Ledger


class Findings(NamedTuple):
    # By path: superseded or vanished.
    withdrawn: dict[str, str]
    # The path of a file that can't be handed over just now, and why.
    obstacle: tuple[str, str] | None


async def last_look(source: Source, ledger: Ledger, run: Run) -> Findings:
    files = [file for file in run.files if file.event != "deleted"]
    if len(files) == 1 and source.is_ready(files[0].relative, files[0].given.version):
        return Findings({}, None)
    sights = await _inspect_all(source, [(file.relative, file.given.version, False) for file in files])
    # New metadata alone, as a `chown` of the whole volume leaves, must not give a version a second run.
    doubtful = [
        number
        for number, (file, sight) in enumerate(zip(files, sights, strict=True))
        if file.given.sha256
        and sight.version
        and sight.version != file.given.version
        and sight.version.size == file.given.version.size
    ]
    hashed = await _inspect_all(source, [(files[number].relative, sights[number].version, True) for number in doubtful])
    for number, sight in zip(doubtful, hashed, strict=True):
        sights[number] = sight if sight.sha256 or not sight.version else sight._replace(writing=True)

    # A file that has been absent or torn is a new delivery, whatever it holds, and the trigger will give it a run.
    changed = [file.relative for file, sight in zip(files, sights, strict=True) if sight.version != file.given.version]
    rows = await ledger.rows(run.source, changed) if changed else []
    redelivered = {
        path
        for path, row in zip(changed, rows, strict=True)
        if (row and (row.gone or row.torn)) or path in source.hints.absent
    }

    withdrawn, obstacle = {}, None
    for file, sight in zip(files, sights, strict=True):
        if not sight.problem and (file.relative in redelivered or not file.given.matches(sight)):
            withdrawn[file.relative] = "vanished" if sight.absent else "superseded"
        elif (sight.problem or sight.writing) and run.batch and run.attempt == 1 and not run.done:
            # It goes back to its trigger, so that it holds up neither its batch nor the follow-up.
            withdrawn[file.relative] = "superseded"
        elif sight.problem or sight.writing:
            obstacle = file.relative, sight.problem or "it is open for writing"
    return Findings(withdrawn, obstacle)


async def _inspect_all(source: Source, files: Sequence[tuple[str, Version | None, bool]]) -> list[Sight]:
    sights: list[Sight] = []
    while len(sights) < len(files):
        sights += await source.inspect(files[len(sights) :])
    return sights
