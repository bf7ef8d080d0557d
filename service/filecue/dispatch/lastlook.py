"""The look at a run's files just before each attempt."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from filecue.rules.runs import Run, RunFile
from filecue.rules.values import Sight, Version
from filecue.sources.protocol import Source
from filecue.system.pooling import Pool


class Findings(NamedTuple):
    # By path: superseded or vanished.
    withdrawn: dict[str, str]
    # The path of a file that can't be handed over just now, and why.
    obstacle: tuple[str, str] | None


class LastLook:
    """For one source. Runs that are claimed together are looked at together."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._pool = Pool(self._look_together)

    async def __call__(self, run: Run) -> Findings:
        files = [file for file in run.files if file.event != "deleted"]
        return await _judge(self._source, files, await self._pool(files) if files else [])

    async def _look_together(self, groups: Sequence[list[RunFile]]) -> list[list[Sight]]:
        wanted = [(file.relative, file.given.version, False) for files in groups for file in files]
        sights = iter(await _inspect_all(self._source, wanted))
        return [list(islice(sights, len(files))) for files in groups]


async def _judge(source: Source, files: list[RunFile], sights: list[Sight]) -> Findings:
    if all(sight == Sight(file.given.version) for file, sight in zip(files, sights, strict=True)):
        return Findings({}, None)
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

    withdrawn, obstacle = {}, None
    for file, sight in zip(files, sights, strict=True):
        if sight.problem:
            obstacle = file.relative, sight.problem
        elif not file.given.matches(sight):
            withdrawn[file.relative] = "vanished" if sight.absent else "superseded"
        elif sight.writing:
            obstacle = file.relative, "it is open for writing"
    return Findings(withdrawn, obstacle)


async def _inspect_all(source: Source, files: Sequence[tuple[str, Version | None, bool]]) -> list[Sight]:
    sights: list[Sight] = []
    while len(sights) < len(files):
        sights += await source.inspect(files[len(sights) :])
    return sights
