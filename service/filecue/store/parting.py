"""Letting a batch go on without the files that can't be claimed or downloaded: steps for other transactions."""

from collections.abc import Sequence

from filecue.rules import names
from filecue.rules.runs import Run
from filecue.store import rows
from filecue.store.database import Transaction
from filecue.store.firings import Firings, Plan


def part_stuck_batches(tx: Transaction, firings: Firings, source: int) -> None:
    """Of each batch that only waits for claims that have been put off, what has been claimed gets a run of its own.

    The rest keeps its run, whose id the log has given for it. While it waits, it holds up no follow-up.
    """
    due = tx.rows(
        """SELECT key, firing, job, batch FROM runs WHERE source = ? AND ended IS NULL AND batch IS NOT NULL
        AND state = 'waiting' AND blocked > 0 AND cancelling = 0""",
        source,
    )
    for run, firing, job, batch in due:
        sets = tx.rows(
            "SELECT coalesce(lead, path), count(reason), max(undo) FROM intents WHERE firing = ? GROUP BY 1", firing
        )
        if not all(put_off for _, put_off, _ in sets) or all(undo for _, _, undo in sets):
            continue
        stuck = {lead for lead, _, _ in sets}
        files = tx.rows("SELECT path, coalesce(lead, path) FROM files WHERE firing = ? AND withdrawn IS NULL", firing)
        if ready := [path for path, lead in files if lead not in stuck]:
            (new,) = firings.begin(tx, Plan(source, "", job, None), 1, "limited")
            in_line = _hand_on(tx, source, ready, firing, new)
            tx.execute("UPDATE runs SET blocked = ? WHERE firing = ?", in_line, new)
            tx.execute("UPDATE runs SET blocked = blocked - ? WHERE key = ?", in_line, run)
        if batch != "parted":
            tx.execute("UPDATE runs SET batch = 'parted', room = 0 WHERE key = ?", run)
            firings.offer_batch(tx, source)


def part_with(tx: Transaction, firings: Firings, run: Run, paths: Sequence[bytes], delay: float, reason: str) -> str:
    """Move these files of a claimed batch to a new run, which waits for this reason. Returns that run's id."""
    (new,) = firings.begin(tx, Plan(run.source, "", run.job, None), 1, "parted")
    in_line = _hand_on(tx, run.source, paths, run.firing, new)
    tx.execute(
        "UPDATE runs SET state = 'delayed', not_before = ?, reason = ?, obstructed = ?, blocked = ? WHERE firing = ?",
        *(tx.now + delay, names.printable(reason), run.obstructed or tx.now, in_line, new),
    )
    new_id: str = tx.row("SELECT id FROM runs WHERE firing = ?", new)[0]
    return new_id


def _hand_on(tx: Transaction, source: int, paths: Sequence[bytes], old: int, new: int) -> int:
    """Returns how many of them stand in line behind an earlier firing."""
    for table in ("files", "line", "arrivals"):
        sql = f"UPDATE {table} SET firing = ? WHERE {rows.OF_FIRING}"
        tx.execute_many(sql, [(new, old, source, path) for path in paths])
    # A deletion has no claim to free its ledger row.
    held = zip(paths, rows.get_many(tx, source, paths), strict=True)
    rows.put_many(tx, source, [(path, row._replace(firing=new)) for path, row in held if row and row.firing == old])
    (in_line,) = tx.row(
        """SELECT count(*) FROM files CROSS JOIN line AS ours WHERE files.firing = ?1 AND ours.firing = ?1
        AND ours.source = files.source AND ours.path = files.path
        AND EXISTS (SELECT 1 FROM line WHERE source = ours.source AND path = ours.path AND key < ours.key)""",
        new,
    )
    return int(in_line)
