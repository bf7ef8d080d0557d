"""Bringing the record of sources in line with a config."""

from collections.abc import Collection
from contextlib import suppress

from filecue.app.charges import declared
from filecue.config.models import Settings
from filecue.rules import dated
from filecue.rules.selection import Selection
from filecue.sources import kinds
from filecue.sources.protocol import Unreachable
from filecue.store.sources import HELD_REMOVED, HELD_RESTART, Record
from filecue.store.store import Store
from filecue.system import logs
from filecue.triggers.relocation import follow_tree


async def declare(
    settings: Settings, store: Store, since: float, going_on: Collection[int] | None
) -> dict[tuple[str, str], Record]:
    triggers = {name: declared(trigger) for name, trigger in settings.triggers.items()}
    for name, path in await store.sources.replacements(triggers):
        with suppress(Unreachable):
            source = kinds.unwatched(dated.root_of(path), Selection(triggers[name].spec), settings.triggers[name])
            await follow_tree(store, name, settings.triggers[name], path, source)
    records = await store.sources.reconcile(triggers, since, resume=settings.resume_runs, going_on=going_on)
    for name, path, held, intents in await store.sources.set_aside({record.key for record in records.values()}):
        if (name, path) in records and going_on is not None:
            continue
        reason = HELD_RESTART if (name, path) in records else HELD_REMOVED
        logs.logger().warning("work_held", path=path, trigger=name, reason=reason, runs=held, disposals=intents)
    return records
