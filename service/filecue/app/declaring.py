"""Bringing the record of sources in line with a config."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from filecue.app.charges import declared
from filecue.config.models import Settings
from filecue.rules import dated
from filecue.rules.selection import Selection
from filecue.sources import kinds
from filecue.sources.protocol import Unreachable
from filecue.store.sources import HELD_REMOVED, HELD_RESTART, Declared, Record
from filecue.store.store import Store
from filecue.system import logs
from filecue.triggers.standing import holds_most


async def declare(
    settings: Settings, store: Store, since: float, going_on: Collection[int] | None
) -> dict[tuple[str, str], Record]:
    triggers = {name: declared(trigger) for name, trigger in settings.triggers.items()}
    await _follow_moved_trees(settings, store, triggers)
    records = await store.sources.reconcile(triggers, since, resume=settings.resume_runs, going_on=going_on)
    for name, path, held, intents in await store.sources.set_aside({record.key for record in records.values()}):
        if (name, path) in records and going_on is not None:
            continue
        reason = HELD_RESTART if (name, path) in records else HELD_REMOVED
        logs.logger().warning("work_held", path=path, trigger=name, reason=reason, runs=held, disposals=intents)
    return records


async def _follow_moved_trees(settings: Settings, store: Store, triggers: Mapping[str, Declared]) -> None:
    """Where a trigger's new path holds most of the files of an old one, unchanged, let it keep that ledger."""
    placed: set[object] = set()
    for name, key, path in await store.sources.replaced(triggers):
        known = {} if placed & {key, (name, path)} else await store.ledger.sample(key, "")
        with suppress(Unreachable):
            source = kinds.unwatched(dated.root_of(path), Selection(triggers[name].spec), settings.triggers[name])
            if await holds_most(source, known):
                await store.sources.relocate(key, path)
                placed |= {key, (name, path)}
                logs.logger().info("source_moved", path=path, trigger=name)
