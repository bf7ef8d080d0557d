"""A source together with the trigger that watches it."""

from dataclasses import dataclass

from filecue.config.models import Trigger
from filecue.rules.selection import Selection
from filecue.sources.protocol import Source


@dataclass(frozen=True)
class Route:
    name: str
    trigger: Trigger
    selection: Selection
    source: Source
    # The source's key in the store.
    key: int

    def locate(self, path: str) -> str:
        return f"{self.source.url.rstrip('/')}/{path}"
