"""Putting settled files into the hands of firings: a step for the ledger's transactions."""

from collections.abc import Sequence
from typing import NamedTuple

from filecue.rules import names
from filecue.rules.runs import Role
from filecue.rules.values import Event, Fingerprint, Row, token
from filecue.store import activity, batches, holdings, rows
from filecue.store.database import Transaction, replacing
from filecue.store.firings import Firings, Plan, new_id
from filecue.store.holdings import At

# A file may join a batch that it has been in before.
_FILE_AGAIN = replacing(
    "firing, source, path",
    """position event version sha256 role lead dated before_version before_sha256 before_gone before_own before_torn
    withdrawn disposed location root claimed_as""",
)
_CLAIM_AGAIN = replacing("firing, source, path", "id created lead state turn")


class Fired(NamedTuple):
    path: bytes
    event: Event
    row: Row
    before: Row | None
    # The other members of the set that it leads.
    companions: Sequence["Fired"] = ()
    # It is the marker of a folder, which is like this.
    folder: Fingerprint | None = None
    # Why its run is to fail without an attempt.
    problem: str | None = None

    def members(self) -> list[tuple["Fired", Role | None, bytes | None]]:
        """Each with its role and its lead."""
        lead = self.path if self.companions else None
        role: Role = "inside" if self.folder else "companion"
        return [(self, "folder" if self.folder else None, lead), *((each, role, lead) for each in self.companions)]


def fire(tx: Transaction, firings: Firings, plan: Plan, files: Sequence[Fired]) -> None:
    """Give each file a firing, with its first run, and let that hold the file's ledger row."""
    if not files:
        return
    activity.count(tx, plan.source, arrivals=len(files))
    if plan.batching or any(file.problem for file in files):
        places = [_place(tx, firings, plan, file) for file in files]
    else:
        places = [(firing, 0) for firing in firings.begin(tx, plan, len(files), None)]
    members = [(place, *member) for place, file in zip(places, files, strict=True) for member in file.members()]
    tx.for_rows(
        f"""INSERT INTO files (firing, position, source, path, event, version, sha256, role, lead, dated,
            before_version, before_sha256, before_gone, before_own, before_torn) VALUES {{rows}} {_FILE_AGAIN}""",
        [
            (
                *(*place, plan.source, path, event, token((folder or row).version), (folder or row).sha256),
                *(
                    role,
                    lead,
                    plan.dated(path),
                    *((token(before.version), *before[1:5]) if before else (None,) * 5),
                ),
            )
            for place, (path, event, row, before, _, folder, _), role, lead in members
        ],
    )
    rows.put_many(tx, plan.source, [(file.path, Row(*file.row[:5], place[0])) for place, file, _, _ in members])
    if plan.working_folder:
        for (firing, _), file in zip(places, files, strict=True):
            _add_claims(tx, firings, (firing, plan.source, file.path), file, plan)


def _place(tx: Transaction, firings: Firings, plan: Plan, file: Fired) -> tuple[int, int]:
    if plan.batching and not file.problem:
        return batches.join(tx, firings, plan, plan.batching, [each.path for each, _, _ in file.members()])
    return firings.begin(tx, plan, 1, None, {"problem": file.problem} if file.problem else None)[0], 0


def _add_claims(tx: Transaction, firings: Firings, at: At, file: Fired, plan: Plan) -> None:
    """The run waits until its files are in the working folder, and the path's earlier firings have ended."""
    firing, source, path = at
    run, run_id = tx.row("SELECT key, id FROM runs WHERE firing = ?", firing)
    claims = [(each.path, lead) for each, role, lead in file.members() if role != "inside" and file.event != "deleted"]
    folder = names.to_bytes(plan.working_folder or "")
    needs_place = plan.replaces or len(claims) > 1
    tx.execute_many(
        f"""INSERT INTO intents (source, firing, path, id, run_id, kind, folder, created, claim, lead,
            state, turn) VALUES (?, ?, ?, ?, ?, 'move', ?, ?, 1, ?, ?, ?) {_CLAIM_AGAIN}""",
        [
            (source, firing, member, new_id(tx.now), run_id, folder, tx.now, lead)
            + (("placing", -1) if member == path and needs_place else ("waiting", 0))
            for member, lead in claims
        ],
    )
    tx.execute("UPDATE runs SET blocked = blocked + ? WHERE key = ?", len(claims) + holdings.join_line(tx, at), run)
    firings.listeners.on_intent(tx, source)
