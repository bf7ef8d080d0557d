"""A disposal that has been decided on and not finished."""

from typing import NamedTuple

from filecue.rules import names
from filecue.rules.runs import DisposalKind
from filecue.rules.values import Fingerprint


class Intent(NamedTuple):
    firing: int
    path: str
    id: str
    run_id: str
    kind: DisposalKind
    # For a move, the absolute folder under which the file keeps its relative path.
    folder: str | None
    created: float
    # The only version that may be touched.
    given: Fingerprint
    # It is under its private name, and has been verified there.
    taken: bool = False
    # The absolute path at which it is to be published.
    destination: str | None = None
    # Why the last try didn't finish.
    reason: str | None = None

    @property
    def private_name(self) -> str:
        return names.PRIVATE_PREFIX + self.id
