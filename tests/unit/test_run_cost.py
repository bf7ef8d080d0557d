"""The work that the store does for one run, counted in SQLite's own steps."""

import sqlite3
from contextlib import closing

from filecue.rules.values import Row, Version
from filecue.store import rows, statefile
from filecue.store.sqlite import _Transaction


def steps_to_free_two_rows(among):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(";".join(statefile.migrations()))
        tx, steps = _Transaction(connection, 0.0), []
        held = [(b"%d" % number, Row(Version(1, 1, 1), None, False, False, False, number)) for number in range(among)]
        rows.put_many(tx, 1, held)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        rows.let_go(tx, [(1, 1, b"1"), (2, 1, b"2"), (4, 1, b"3")])
        connection.set_progress_handler(None, 1)
        assert [row.firing for row in rows.get_many(tx, 1, [b"1", b"2", b"3"])] == [None, None, 3]
        return len(steps)


def test_freeing_a_runs_files_takes_no_more_work_in_a_larger_ledger():
    assert steps_to_free_two_rows(among=2000) < 2 * steps_to_free_two_rows(among=20)
