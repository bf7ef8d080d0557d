"""For how long inotify's word holds back a file on which no lease can be had."""

from types import SimpleNamespace

import pytest

from filecue.rules.selection import Selection, Spec
from filecue.sources.hints import Hints
from filecue.sources.local import writers
from filecue.sources.local.watching import Notifications, Watcher


@pytest.mark.parametrize(
    ("events", "is_open"),
    [
        ("created written written", True),
        ("created written closed", False),
        ("created written overflow", False),
        # A truncation, or a time that is set.
        ("created written closed written", False),
        # Its close may have gone unseen, unless it is written again.
        ("created written restart", False),
        ("created written restart written", True),
        ("created written restart restart written", True),
        ("written restart written", False),
        # A hard link.
        ("created", False),
    ],
)
def test_only_an_upload_that_has_stalled_is_still_open_after_an_hour(monkeypatch, events, is_open):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(writers, "time", clock)
    known = writers.Writers(expiry=100)
    watcher = Watcher(Selection(Spec()), "auto", Notifications(), Hints(), known)
    for event in events.split():
        if event == "restart":
            before, known = known, writers.Writers(expiry=100)
            known.recall(before.summary())
            watcher.writers = known
        elif event == "overflow":
            watcher.on_overflow()
        else:
            watcher.on_entry("", "a", event, 0, is_folder=False)
    clock.monotonic = lambda: 3600.0
    known.expire()
    assert known.is_open("a", None, 5) == is_open
