"""The scratch database of guard windows, against a model."""

from hypothesis import given, settings
from hypothesis import strategies as st

from filecue.rules import names
from filecue.rules.changes import Change, rank
from filecue.rules.values import Version
from filecue.store import settling

PATHS = ["a", "b", "c/d", "é", "\ue000", "\udcff"]
paths = st.lists(st.sampled_from(PATHS), max_size=4, unique=True)
versions = st.none() | st.builds(Version, st.just(1), st.integers(0, 2), st.just(0))
steps = st.lists(st.tuples(paths, versions, st.none() | st.integers(0, 2)), max_size=12)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(order=st.sampled_from(["oldest", "newest", "name"]), steps=steps)
def test_changes_keep_their_waves_and_order(order, steps):
    with settling.scratch("\n") as scratch:
        changes, model = settling.Settling(scratch, 1, order), {}
        for now, (some, version, wave) in enumerate(steps):
            if wave is None:
                changes.remove(some)
                model = {path: each for path, each in model.items() if path not in some}
            else:
                new = [Change(path, version, now, now) for path in some]
                changes.put(new, wave)
                model |= {change.path: (change, wave) for change in new}

            by_path = [model[path] for path in sorted(model, key=names.to_bytes)]
            assert len(changes) == len(model)
            assert changes.get(PATHS) == {change.path: change for change, _ in by_path}
            assert changes.after("a", 4) == [change for change, _ in by_path if change.path != "a"][:4]
            for each in range(3):
                members = [change for change, wave in by_path if wave == each]
                assert changes.first(each, 3) == sorted(members, key=lambda change: rank(order, change.version))[:3]
        changes.clear()
        assert (len(changes), changes.get(PATHS)) == (0, {})
