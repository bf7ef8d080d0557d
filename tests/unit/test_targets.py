"""A move to where its own trigger looks is known as that trigger's own."""

from types import SimpleNamespace

from filecue.handover import targets


def route(name, key, folder):
    return SimpleNamespace(name=name, key=key, looks_into=lambda other: "" if other == folder else None)


def test_a_move_that_began_before_its_trigger_was_renamed_still_reserves_its_destination():
    routes = [route("other", 1, "/in"), route("renamed", 2, "/in"), route("renamed", 3, "/more")]
    before, intent = route("old", 2, "/in"), SimpleNamespace(is_folder=False)
    assert targets.reservation(intent, "/in/a.stamped", before, routes) == (2, "a.stamped")
    assert targets.reservation(intent, "/more/a", before, routes) == (3, "a")
