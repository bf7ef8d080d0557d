"""Which replica should watch which source: as evenly as can be, with as few moves as can be."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Offer(NamedTuple):
    """A replica's config has this source."""

    source: int
    owner: str
    # The sources of one unit stay together.
    unit: int
    # Stands for the trigger's settings, which have been on offer since this time.
    basis: str
    since: float
    # Known only while some replica can't reach the source.
    reaches: bool | None = None


def assign(offers: Iterable[Offer], leases: Mapping[int, str]) -> dict[int, str]:
    """By source, for all that are on offer. Where configs differ, the newest has its way, so an edit is made once."""
    sources, candidates = _units(offers, leases)
    load: Counter[str] = Counter()
    chosen: dict[int, str] = {}
    for unit, members in sources.items():
        if holder := next((leases[each] for each in members if leases.get(each) in candidates[unit]), None):
            chosen[unit] = holder
            load[holder] += len(members)

    def least_loaded(unit: int) -> str:
        return min(candidates[unit], key=lambda owner: (load[owner], owner))

    for unit in sorted(sources.keys() - chosen, key=lambda unit: (len(candidates[unit]), -len(sources[unit]), unit)):
        chosen[unit] = least_loaded(unit)
        load[chosen[unit]] += len(sources[unit])

    movable = sorted(unit for unit in chosen if len(candidates[unit]) > 1)
    held = {owner: [unit for unit in movable if chosen[unit] == owner] for owner in load}
    while move := next(
        (
            (giver, unit)
            for giver in sorted(held, key=lambda owner: (-load[owner], owner))
            for unit in held[giver]
            if load[giver] - load[least_loaded(unit)] > len(sources[unit])
        ),
        None,
    ):
        giver, unit = move
        taker = chosen[unit] = least_loaded(unit)
        held[giver].remove(unit)
        held.setdefault(taker, []).append(unit)
        load.update({giver: -len(sources[unit]), taker: len(sources[unit])})
    return {source: chosen[unit] for unit, members in sources.items() for source in members}


def _units(offers: Iterable[Offer], leases: Mapping[int, str]) -> tuple[dict[int, list[int]], dict[int, set[str]]]:
    """By unit, which is named after its first source: its sources, and the replicas that may have it."""
    by_source: dict[int, list[Offer]] = {}
    for offer in sorted(offers):
        by_source.setdefault(offer.source, []).append(offer)
    first: dict[tuple[int, str], int] = {}
    sources: dict[int, list[int]] = {}
    candidates: dict[int, set[str]] = {}
    for source, some in by_source.items():
        newest = max(some, key=lambda offer: (offer.since, offer.basis))
        unit = first.setdefault((newest.unit, newest.basis), source)
        sources.setdefault(unit, []).append(source)
        candidates.setdefault(unit, {offer.owner for offer in some if offer.basis == newest.basis})
    for unit, members in sources.items():
        if doubted := [each for each in members if any(offer.reaches is False for offer in by_source[each])]:
            able = candidates[unit].intersection(
                *({offer.owner for offer in by_source[each] if offer.reaches} for each in doubted)
            )
            holder = candidates[unit] & {leases.get(each) for each in members}
            failing = {offer.owner for each in doubted for offer in by_source[each] if offer.reaches is False}
            # It only ever moves to one that is known to reach it.
            candidates[unit] = able | (holder - failing) or holder or candidates[unit]
    return sources, candidates
