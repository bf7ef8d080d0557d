"""Recognising, at a trigger's path, the tree of a path that it has dropped."""

import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from filecue.config.triggers import Trigger
from filecue.rules import dated, names, places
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
        known = await store.ledger.sample(former, "")
        is_same = is_renamed or 2 * await _count_held(source, known) > len(known)
        # A trigger that takes its files away knows none. The folders that it takes them to can still tell.
        if not is_same and (known or len(trigger.path) > 1):
            continue
        folders, has_proof = await _moved_along(store, former, source, _counterparts(trigger, old, new))
        if is_same or has_proof:
            if stand_in is not None and await store.relocation.has_claimed(stand_in):
                raise Unreachable(f"it now holds the tree of {old}, which waits for the runs of the claimed files")
            announce = partial(logs.logger(trigger=name).info, "source_moved", path=path)
            await store.relocation.relocate(former, path, folders, stand_in, announce)
            return True
    return False


def _counterparts(trigger: Trigger, old: str, new: str) -> dict[str, str]:
    """The trigger's targets, by where each was if it has moved with the tree. Only local ones can be beside it."""
    found = {}
    for target in trigger.targets:
        if below := names.relative_to(target, new):
            found[f"{old.rstrip('/')}/{below}"] = target
        elif not (any(map(places.url, (old, new, target))) or names.within(new, target)):
            found[places.resolve(old, posixpath.relpath(target, new))] = target
    return {before: target for before, target in found.items() if before != target}


async def _moved_along(
    store: Store, former: int, source: Source, counterparts: Mapping[str, str]
) -> tuple[dict[str, str], bool]:
    """Without those beside the tree that have none of their wanted files. Also says whether any such file was found."""
    folders, has_proof = {}, False
    for before, target in counterparts.items():
        wanted, held = await store.relocation.wanted_in(former, before), 0
        with suppress(Unreachable):
            held = await _count_held(source.beside(target, ()), wanted) if wanted else 0
        if held or not wanted or names.within(target, source.url):
            folders[before] = target
        has_proof = has_proof or bool(held)
    return folders, has_proof


async def _has_root(source: Source, identity: str | None) -> bool:
    return bool(_UNIQUE_IDENTITY.fullmatch(identity or "")) and (await source.survey()).identity == identity


async def _count_held(source: Source, known: Mapping[str, Version]) -> int:
    """Unchanged, as after `cp -a`."""
    sights = await source.look(list(known), trusting=True)
    return sum(Fingerprint(version, None).matches(sight) for version, sight in zip(known.values(), sights, strict=True))
