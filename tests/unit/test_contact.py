"""When a replica may take the database's word that another's lease has run out."""

from types import SimpleNamespace

import pytest

from filecue.store.postgresql import contact

_OUTAGE_SECONDS = 94


class Observer:
    """A replica that renews its lease every second."""

    def __init__(self):
        self.now, self.database_ahead = 0.0, 1e9
        self.contact = contact.Contact(1.0, _OUTAGE_SECONDS)

    def renew_for(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.contact.note_renewal(self.now - 0.01, self.now + self.database_ahead)

    def be_away_for(self, seconds):
        self.contact.note_break()
        self.now += seconds

    def may_take(self):
        """Whether it may take sources, and whether attempts."""
        return self.contact.may_take_sources, self.contact.jobs_ended_before > 0


@pytest.fixture
def observer(monkeypatch):
    made = Observer()
    monkeypatch.setattr(contact, "time", SimpleNamespace(monotonic=lambda: made.now))
    made.renew_for(_OUTAGE_SECONDS + 1)
    assert made.may_take() == (True, True)
    return made


def test_the_first_replica_back_gives_the_others_time_to_return(observer):
    observer.be_away_for(600)
    observer.renew_for(1)
    assert observer.may_take() == (False, False)
    observer.renew_for(3)
    assert observer.may_take() == (True, False)
    observer.renew_for(7)
    assert observer.may_take() == (True, True)


@pytest.mark.parametrize("notices_the_failover", [True, False])
def test_after_the_databases_clock_has_jumped_ahead_attempts_wait_for_a_whole_outage(observer, notices_the_failover):
    if notices_the_failover:
        observer.be_away_for(20)
    observer.database_ahead += 3600
    observer.renew_for(1)
    assert observer.may_take() == (False, False)
    observer.renew_for(_OUTAGE_SECONDS - 1)
    assert observer.may_take() == (True, False)
    observer.renew_for(1)
    assert observer.may_take() == (True, True)


def test_a_slow_answer_is_not_taken_for_a_jump_of_the_clock(observer):
    began = observer.now
    observer.now += 3
    observer.contact.note_renewal(began, began + observer.database_ahead)
    observer.renew_for(1)
    assert observer.may_take() == (True, True)
