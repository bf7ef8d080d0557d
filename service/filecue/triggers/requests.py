"""The passes that a loop has been asked for. Each has a ticket, and a pass deals with all that came before it."""

from dataclasses import dataclass


@dataclass
class Requests:
    last: int = 0
    # The last that can't wait, and the last that holds while the loop is closed.
    _urgent: int = 0
    _forced: int = 0
    # The last whose pass has ended one way or the other, and the last whose pass was complete.
    answered: int = 0
    served: int = 0

    def add(self, *, urgent: bool, even_if_closed: bool) -> int:
        self.last += 1
        if urgent:
            self._urgent = self.last
        if even_if_closed:
            self._forced = self.last
        return self.last

    def serve(self, ticket: int) -> None:
        self.answered = self.served = ticket

    def is_owed(self, *, is_open: bool) -> bool:
        return self.answered < (self._urgent if is_open else self._forced)
