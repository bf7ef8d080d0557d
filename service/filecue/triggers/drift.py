"""For a condition with `changed`: how its files differ from those at its first start, or at its last firing."""

from collections.abc import Set
from typing import NamedTuple

from filecue.rules import names
from filecue.rules.values import Triple, Version
from filecue.sources.protocol import Page
from filecue.triggers.context import Context
from filecue.triggers.standing import Standing


class Drifted(NamedTuple):
    # By name, the path and version of each file that is new, or has another size or mtime.
    changed: dict[str, tuple[str, Version]]
    # Paths.
    gone: list[str]


class Drift:
    def __init__(self, context: Context, standing: Standing) -> None:
        self._context = context
        self._standing = standing
        # The folders that have ledger rows.
        self._recorded: Set[str] | None = None

    def ledger_changed(self) -> None:
        self._recorded = None

    async def of_page(self, folder: str, page: Page, entries: dict[str, Triple]) -> Drifted:
        context, baselines = self._context, self._standing.baselines
        digests = context.folders[folder].digests_for(sharded=page.shard is not None)
        if digests.get(page.shard) == page.digest:
            return Drifted({}, [])
        known = await context.store.ledger.page(context.key, folder, page.shard)
        changed, existing, wall = {}, [], context.clock.wall()
        for name, triple in entries.items():
            if known.get(name, ())[:2] != triple[:2]:
                file = names.join(folder, name), Version._make(triple)
                if name not in known and baselines.open and baselines.existed(*file, wall):
                    existing.append(file)
                else:
                    changed[name] = file
        if existing:
            await context.store.ledger.record_existing(context.key, existing)
            self.ledger_changed()
        gone = [
            path for name in known.keys() - entries.keys() if context.selection.wants(path := names.join(folder, name))
        ]
        digests.pop(page.shard, None)
        if not (changed or gone):
            digests[page.shard] = page.digest
        return Drifted(changed, gone)

    async def gone_with_folders(self, listed: Set[str]) -> list[str]:
        """The known files of all other folders."""
        context = self._context
        if self._recorded is None:
            self._recorded = (await context.store.ledger.folders(context.key)).keys()
        gone = []
        for folder in filter(context.selection.enters, self._recorded - listed):
            gone += (await self.of_page(folder, Page(None, 0, dict), {})).gone
        return gone
