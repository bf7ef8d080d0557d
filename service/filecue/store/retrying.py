"""Opening a failed or cancelled run again, with those of its files that it can still have."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from filecue.rules import dated, names
from filecue.rules.runs import RunFile
from filecue.rules.values import Fingerprint, Row, Sight, token
from filecue.store import holdings, redeliveries, rows
from filecue.store.database import Transaction
from filecue.store.history import RunRecord
from filecue.store.redeliveries import Redelivery
from filecue.store.sources import HELD_RESTART


class Retry(NamedTuple):
    """A run to retry, with what a look at its files has found. Both mappings are by a file's path in the source."""

    run: RunRecord
    # The files that have left their source: each as it is now, or the reason why it is lost.
    moved: Mapping[str, RunFile | str]
    # The moved files whose names have been taken in the source again.
    arrived: Mapping[str, Redelivery]
    # Run files that were delivered again too.
    force: bool = False
    # The files that have whole downloads, and so can do without their originals.
    downloaded: Collection[str] = ()


class _Member(NamedTuple):
    file: RunFile
    # The ledger row of the file's path.
    row: Row | None

    @property
    def lead(self) -> str:
        return self.file.lead or self.file.relative


def retry(tx: Transaction, request: Retry) -> str | None:
    """Open the run again, or end its wait. Returns the reason if it can't be done, and then changes nothing."""
    run = request.run
    found = tx.row("SELECT state, reason, ended, cancelling FROM runs WHERE key = ? AND id = ?", run.key, run.id)
    if not found:
        return "it has been pruned"
    state, reason, ended, is_cancelling = found
    if is_cancelling and not ended:
        return "it is being cancelled; try again when it has ended"
    if state == "delayed" or (state == "held" and reason == HELD_RESTART):
        tx.execute("UPDATE runs SET state = 'waiting', not_before = 0, reason = NULL WHERE key = ?", run.key)
        return None
    if state == "held":
        return f"it is held, because {reason}"
    if state not in ("failed", "cancelled"):
        return f"only a failed, cancelled or held run can be retried, and this one is {state}"
    if "problem" in run.detail:
        return "its set was incomplete; deliver the whole set again"
    if ended != run.ended or _files_have_moved(tx, run):
        return "its files are still being disposed of; try again in a moment"
    return _reopen(tx, request)


def _files_have_moved(tx: Transaction, run: RunRecord) -> bool:
    """Say whether a file is on its way, or has been moved since the run's record was read."""
    if tx.row("SELECT 1 FROM intents WHERE firing = ?", run.firing):
        return True
    found = tx.rows(f"SELECT disposed, {holdings.COLUMNS} FROM files WHERE firing = ?", run.firing)
    now = {(disposed, holdings.parse(*file)) for disposed, *file in found}
    return now != {(record.disposed, record.file) for record in run.files}


def _reopen(tx: Transaction, request: Retry) -> str | None:
    run = request.run
    members = _members(tx, request)
    leads = [member.file for member in members if member.file.is_lead]
    lost = _lost(tx, request, members)
    left = [file for file in leads if file.relative not in lost]
    if lost and not left:
        return next(iter(lost.values()))

    again = {path: redelivery for path, redelivery in request.arrived.items() if path not in lost}
    again |= redelivered(tx, run, left)
    reason = doubt(again, len(left))
    if reason and not request.force:
        return f"{reason}. To run it all the same, retry it by its id with --force"

    made_good = _left_out_as_made_good(again, len(left))
    _leave_out(tx, run, lost, "vanished")
    _leave_out(tx, run, made_good, "superseded")
    staying = [member for member in members if member.lead not in lost and member.lead not in made_good]
    blocked = _take_back(tx, request, staying)
    # A control file may have been mended.
    detail = {key: value for key, value in run.detail.items() if key != "params"}
    tx.execute(
        """UPDATE runs SET state = 'waiting', ended = NULL, reason = NULL, obstructed = NULL, not_before = 0,
        room = 0, failures = 0, interrupted = 0, dismissed = NULL, handled_by = NULL,
        blocked = ?, detail = ? WHERE key = ?""",
        *(blocked, json.dumps(detail) if detail else None, run.key),
    )
    # The runs of the next jobs would inherit a cancel from any run of the firing.
    tx.execute("UPDATE runs SET cancelling = 0 WHERE firing = ?", run.firing)
    return None


def redelivered(tx: Transaction, run: RunRecord, leads: Sequence[RunFile]) -> dict[str, Redelivery]:
    """Return, by path, those of the run's files that another run has had since, or has now."""
    found = {}
    for file in leads:
        at = run.firing, run.source, names.to_bytes(file.relative)
        if redelivery := redeliveries.find(tx, at, file.shown):
            found[file.relative] = redelivery
    return found


def doubt(again: Mapping[str, Redelivery], file_count: int) -> str | None:
    """Say why the retry of a run has to be forced, if `again` are those of its files that were delivered again."""
    left_out = _left_out_as_made_good(again, file_count)
    reasons = [redelivery.reason for path, redelivery in again.items() if path not in left_out]
    if len(reasons) > 1:
        return f"{reasons[0]} (and so on, for {len(reasons):,} of its files)"
    return reasons[0] if reasons else None


def _left_out_as_made_good(again: Mapping[str, Redelivery], file_count: int) -> set[str]:
    """A batch runs without the files that have been made good. If that is all of them, a retry means to repeat them."""
    made_good = {path for path, redelivery in again.items() if redelivery.is_made_good}
    return made_good if len(made_good) < file_count else set()


def _members(tx: Transaction, request: Retry) -> list[_Member]:
    """Return the files that the retry has to find. Those in a folder that was moved have gone along with it."""
    files = [record.file for record in request.run.files if not record.withdrawn and record.file.role != "matched"]
    files = [file for file in files if not (file.role == "inside" and file.lead in request.moved)]
    ledger_rows = rows.get_many(tx, request.run.source, [names.to_bytes(file.relative) for file in files])
    return [_Member(file, row) for file, row in zip(files, ledger_rows, strict=True)]


def _lost(tx: Transaction, request: Retry, members: Sequence[_Member]) -> dict[str, str]:
    """Return the files and sets that the run can't have again, each by its lead's path and with the reason."""
    lost: dict[str, str] = {}
    for member in members:
        present = request.moved.get(member.file.relative)
        if present is None:
            owner = member.lead if member.file.role == "inside" else member.file.relative
            reason = None if owner in request.downloaded else _lost_in_place(member.file, member.row)
        elif isinstance(present, str):
            reason = present
        else:
            reason = _lost_since_move(tx, request.run, present)
        if reason:
            lost.setdefault(member.lead, reason)
    return lost


def _lost_in_place(file: RunFile, row: Row | None) -> str | None:
    """Say why a run can't have a file again that it left in the source."""
    if file.event == "deleted":
        return f"{file.subject} has come back since it was deleted" if row else None
    is_same = row and (file.role == "folder" or file.given.matches(Sight(row.version, row.sha256)))
    if row and is_same and not (row.gone or row.torn) and row.firing is None:
        return None
    return f"{file.subject} has changed or gone since; a new version has its own run"


def _lost_since_move(tx: Transaction, run: RunRecord, file: RunFile) -> str | None:
    """Say why a run can't have the file that lies where its own was moved to."""
    place = f"{file.root}/{file.present}".rstrip("/")
    later = tx.rows(
        """SELECT location, root, claimed_as FROM files INDEXED BY files_by_path
        WHERE path = ? AND firing > ? AND coalesce(location, root) IS NOT NULL""",
        *(names.to_bytes(file.relative), run.firing),
    )
    if names.to_bytes(place) in {location or (root + b"/" + name).rstrip(b"/") for location, root, name in later}:
        return f"{place} belongs to a later run"
    inside = names.relative_to(place, dated.root_of(run.url))
    row = rows.get(tx, run.source, names.to_bytes(inside)) if inside else None
    if row and not (row.own and Fingerprint(row.version, row.sha256).matches(Sight(*file.given))):
        return f"{place} has changed in its source; a new version has its own run"
    return None


def _leave_out(tx: Transaction, run: RunRecord, leads: Collection[str], outcome: str) -> None:
    """Take these files, with their sets, out of a batch whose other files run."""
    files = [record.file for record in run.files if not record.withdrawn]
    tx.execute_many(
        f"UPDATE files SET withdrawn = ? WHERE {rows.OF_FIRING}",
        [
            (outcome, run.firing, run.source, names.to_bytes(file.relative))
            for file in files
            if (file.lead or file.relative) in leads
        ],
    )


def _take_back(tx: Transaction, request: Retry, members: Sequence[_Member]) -> int:
    """Let the run hold its files again. Returns how many of them have to wait for another run of their path."""
    run = request.run
    blocked = 0
    in_place = []
    for file, row in members:
        path = names.to_bytes(file.relative)
        present = request.moved.get(file.relative)
        if isinstance(present, RunFile):
            blocked += _claim_where_it_lies(tx, run, present)
        elif file.event == "deleted":
            in_place.append((path, Row(*file.given, gone=True, firing=run.firing)))
        elif row and not _lost_in_place(file, row):
            in_place.append((path, row._replace(firing=run.firing)))
    rows.put_many(tx, run.source, in_place)
    return blocked


def _claim_where_it_lies(tx: Transaction, run: RunRecord, file: RunFile) -> bool:
    """Treat a moved file as claimed. Returns whether the run has to wait for another run of that path."""
    at = run.firing, run.source, names.to_bytes(file.relative)
    place = names.to_bytes(file.root or ""), names.to_bytes(file.present)
    tx.execute(
        f"""UPDATE files SET root = ?, claimed_as = ?, version = ?, sha256 = ?, disposed = NULL, location = NULL
        WHERE {rows.OF_FIRING}""",
        *(*place, token(file.given.version), file.given.sha256, *at),
    )
    return file.is_lead and holdings.join_line(tx, at)
