"""What the keeper of downloads has to know of runs. A firing's downloads go by the id of its first run."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from filecue.rules import names
from filecue.rules.runs import subject_of
from filecue.store.database import Transaction, Verbs, reads

_FIRST_RUN = "SELECT id FROM runs WHERE firing = ({}) ORDER BY key LIMIT 1"
# What the reason of a running run starts with while it downloads.
DOWNLOADING = "downloading "
# The key under which a run's detail names the `download_to` that has its whole downloads.
DOWNLOADED_TO = "downloaded_to"


class LastRun(NamedTuple):
    """How a firing stands."""

    firing: int
    state: str
    has_ended: bool
    # An operator has dismissed it, or a later run has made it good.
    is_handled: bool


class Fates(NamedTuple):
    """The paths of those of a firing's files that have been taken out of it, and of those that it still has."""

    withdrawn: list[str]
    # Without those that a disposal has deleted.
    remaining: list[str]


class Transferring(NamedTuple):
    source: int
    run_id: str
    progress: str


class Downloads(Verbs):
    @reads
    def first_run(self, tx: Transaction, firing: int) -> str | None:
        found = tx.row(_FIRST_RUN.format("?"), firing)
        return found[0] if found else None

    @reads
    def downloaded_to(self, tx: Transaction, firing: int) -> str | None:
        """Return the folder into which the firing's files were last downloaded whole."""
        found = tx.row("SELECT detail FROM runs WHERE firing = ? ORDER BY key DESC LIMIT 1", firing)
        folder: str | None = json.loads(found[0]).get(DOWNLOADED_TO) if found and found[0] else None
        return folder

    @reads
    def first_run_with(self, tx: Transaction, source: int, path: str) -> str | None:
        """Return the id of the first run of the latest firing that has this file."""
        latest = "SELECT max(firing) FROM files INDEXED BY files_by_path WHERE path = ? AND source = ?"
        found = tx.row(_FIRST_RUN.format(latest), names.to_bytes(path), source)
        return found[0] if found else None

    @reads
    def last_runs(self, tx: Transaction, first_ids: Sequence[str]) -> dict[str, LastRun]:
        """Return the latest run of each of these firings. Those that the state doesn't know are left out."""
        found = tx.for_rows(
            """SELECT column1, latest.firing, latest.state, latest.ended, latest.dismissed, latest.handled_by
            FROM (VALUES {rows}) AS given CROSS JOIN runs INDEXED BY runs_by_id CROSS JOIN runs AS latest
            WHERE runs.id = column1
            AND latest.key = (SELECT max(key) FROM runs AS others WHERE others.firing = runs.firing)""",
            [(run_id,) for run_id in first_ids],
        )
        return {
            run_id: LastRun(firing, state, ended is not None, bool(dismissed or handled_by))
            for run_id, firing, state, ended, dismissed, handled_by in found
        }

    @reads
    def fates(self, tx: Transaction, firing: int) -> Fates:
        fates = Fates([], [])
        sql = "SELECT path, role, withdrawn, disposed FROM files WHERE firing = ? AND coalesce(role, '') <> 'inside'"
        for path, role, withdrawn, disposed in tx.rows(sql, firing):
            subject = subject_of(names.from_bytes(path), role)
            if withdrawn:
                fates.withdrawn.append(subject)
            elif disposed != "deleted":
                fates.remaining.append(subject)
        return fates

    @reads
    def under_way(self, tx: Transaction) -> list[Transferring]:
        """Return the runs that are downloading, on any replica."""
        found = tx.rows(
            """SELECT source, id, reason FROM runs INDEXED BY runs_by_state
            WHERE ended IS NULL AND instance = ? AND state = 'running' AND reason IS NOT NULL""",
            self.database.instance,
        )
        return [Transferring(*row) for row in found if row[2].startswith(DOWNLOADING)]
