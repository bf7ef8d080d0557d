from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from filecue.rules.shares import Offer, assign

owners = st.sets(st.sampled_from("abcde"), min_size=1)


def offers(count, names):
    return [Offer(source, owner, source, "same", 0) for source in range(count) for owner in names]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 40), owners, owners)
def test_sources_spread_evenly_and_no_more_move_than_must(count, before, after):
    leases = {source: owner for source, owner in assign(offers(count, before), {}).items() if owner in after}
    due = assign(offers(count, after), leases)
    loads, held = Counter(due.values()), Counter(leases.values())
    assert sorted(due) == list(range(count))
    assert max(loads.values()) - min(loads[owner] for owner in after) <= 1
    shares = [count // len(after) + (place < count % len(after)) for place in range(len(after))]
    must = sum(max(had - share, 0) for (_, had), share in zip(held.most_common(), shares, strict=False))
    assert sum(due[source] != owner for source, owner in leases.items()) == must
    assert assign(offers(count, after), due) == due


def test_a_unit_stays_whole():
    together = [Offer(source, owner, 0, "timed", 0) for source in range(3) for owner in "ab"]
    due = assign([*together, *offers(5, "ab")[6:]], {0: "a", 1: "b"})
    assert due == {0: "a", 1: "a", 2: "a", 3: "b", 4: "b"}


def test_the_newest_config_has_its_way_and_keeps_what_only_it_has():
    found = [
        Offer(1, "old", 1, "x", 1),
        Offer(1, "new", 1, "y", 2),
        Offer(2, "new", 2, "y", 2),
        Offer(3, "new", 3, "z", 2),
    ]
    assert assign(found, {1: "old"}) == {1: "new", 2: "new", 3: "new"}


def test_a_source_that_its_replica_cant_reach_moves_only_to_one_that_is_known_to():
    def due(**reach):
        return assign([Offer(1, owner, 1, "same", 0, reach.get(owner)) for owner in "abc"], {1: "a"})[1]

    assert [due(a=False), due(a=False, b=False, c=False), due(b=False, c=True), due(a=False, c=True)] == [*"aaac"]
