"""What the parts of one source's loop share."""

from dataclasses import dataclass, field

from filecue.handover.route import Route
from filecue.store.store import Store
from filecue.system.clock import Clock
from filecue.system.logs import Logger
from filecue.triggers.folders import Folders


@dataclass(frozen=True)
class Context(Route):
    store: Store
    clock: Clock
    log: Logger
    folders: Folders = field(default_factory=Folders)
