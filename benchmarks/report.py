"""Rows, their verdicts, and the table, which is also valid Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass


class Unmeasured(Exception):
    """A contender is missing, failed, or did not do the work. The message says which."""


Figure = float | Unmeasured


@dataclass(frozen=True, eq=False)
class Quantity:
    unit: str
    scale: float = 1.0

    def show(self, figure: Figure) -> str:
        if isinstance(figure, Unmeasured):
            return "?"
        value = figure * self.scale
        return f"{value:,.0f}{self.unit}" if value >= 100 else f"{value:.3g}{self.unit}"


CPU = Quantity(" s")
TIME = Quantity(" s")
READY = Quantity(" s")
CPU_SHARE = Quantity("% of a core", 100)
MEMORY = Quantity(" MB", 1e-6)
DELAY = Quantity(" ms", 1000)
RATE = Quantity("/s")


@dataclass(frozen=True)
class Target:
    """A bound on filecue's figure divided by the peer's, or on the figure itself in a row with no peer."""

    bound: float
    at_least: bool = False

    def met_by(self, value: float) -> bool:
        return value >= self.bound if self.at_least else value <= self.bound


@dataclass(frozen=True)
class Row:
    work: str
    quantity: Quantity
    ours: Figure
    peer: str | None
    theirs: Figure | None
    target: Target | None

    @property
    def score(self) -> float | None:
        """What the target bounds, if it was measured."""
        if isinstance(self.ours, Unmeasured) or isinstance(self.theirs, Unmeasured):
            return None
        return self.ours if self.theirs is None else self.ours / self.theirs

    @property
    def fails(self) -> bool:
        return self.target is not None and (self.score is None or not self.target.met_by(self.score))

    def cells(self) -> tuple[str, ...]:
        show = self.quantity.show
        target = verdict = ""
        if self.target:
            bound = f"{self.target.bound:.3g}" if self.peer else show(self.target.bound)
            target = f"{'>=' if self.target.at_least else '<='} {bound}"
            verdict = "MISSED" if self.fails else "met"
        if self.score is None:
            verdict = "NOT MEASURED" if self.target else "not measured"
        theirs = "" if self.theirs is None else show(self.theirs)
        ratio = f"{self.score:.3g}" if self.peer and self.score is not None else ""
        return self.work, show(self.ours), self.peer or "", theirs, ratio, target, verdict


_HEADINGS = ("Work", "filecue", "Peer", "Peer's figure", "Ratio", "Target", "Result")


def render(rows: Sequence[Row]) -> str:
    body = [row.cells() for row in rows]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *body, strict=True)]
    rule = tuple("-" * width for width in widths)
    lines = [f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in (_HEADINGS, rule, *body)]
    reasons = [str(figure) for row in rows for figure in (row.ours, row.theirs) if isinstance(figure, Unmeasured)]
    if reasons:
        lines += ["", "Not measured:", *(f"- {reason}" for reason in dict.fromkeys(reasons))]
    return "\n".join(lines)
