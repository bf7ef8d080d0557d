"""Recognising, at a trigger's path, the tree of a path that it has dropped."""

import re
from collections.abc import Mapping
from functools import partial

from filecue.config.triggers import Trigger
from filecue.rules import dated, names
from filecue.rules.values import Fingerprint, Version
from filecue.sources.protocol import Source, Unreachable
from filecue.store.store import Store
from filecue.system import logs

# An inode and the instant of its birth. Inode numbers are used again, and the roots of two disks share a whole second.
_UNIQUE_IDENTITY = re.compile(r"\d+:\d+\.(?!0$)\d+")


async def follow_tree(store: Store, name: str, trigger: Trigger, path: str, source: Source) -> bool:
    """If `source` has such a tree, give `path` that tree's record. Says whether it has. Raises Unreachable."""
    stored = await store.relocation.sources_of(name)
    stand_in = stored.get(path)
    for url, former in stored.items():
        if url in trigger.path:
            continue
        old, new = dated.root_of(url), dated.root_of(path)
        is_renamed = old != new and await _has_root(source, await store.relocation.root_identity(former))
        if is_renamed or await _holds_most(source, await store.ledger.sample(former, "")):
            if stand_in is not None and await store.relocation.has_claimed(stand_in):
                raise Unreachable(f"it now holds the tree of {old}, which waits for the runs of the claimed files")
            inside = {target: names.relative_to(target, new) for target in trigger.targets}
            folders = {f"{old.rstrip('/')}/{below}": target for target, below in inside.items() if below}
            announce = partial(logs.logger(trigger=name).info, "source_moved", path=path)
            await store.relocation.relocate(former, path, folders, stand_in, announce)
            return True
    return False


async def _has_root(source: Source, identity: str | None) -> bool:
    return bool(_UNIQUE_IDENTITY.fullmatch(identity or "")) and (await source.survey()).identity == identity


async def _holds_most(source: Source, known: Mapping[str, Version]) -> bool:
    """Unchanged, as after `cp -a`."""
    sights = await source.look(list(known), trusting=True)
    found = sum(
        Fingerprint(version, None).matches(sight) for version, sight in zip(known.values(), sights, strict=True)
    )
    return 2 * found > len(known)
