"""Interleaved rounds: contenders take turns, one at a time, so that drift in the machine hits them all."""

import math
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median

from benchmarks.report import Figure, Quantity, Row, Target, Unmeasured
from benchmarks.workspace import Workspace

Samples = dict[Quantity, list[float]]
Statistic = Callable[[Sequence[float]], float]
# One round of one contender, given an empty folder for its state and logs.
Contender = Callable[[Path], Samples]


def p99(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]


class Results:
    """Each contender's samples, pooled over the rounds. One failed round voids them all."""

    def __init__(self) -> None:
        self.samples: defaultdict[tuple[str, Quantity], list[float]] = defaultdict(list)
        self.failures: dict[str, Unmeasured] = {}

    def row(
        self,
        work: str,
        quantity: Quantity,
        peer: str | None,
        target: Target | None = None,
        *,
        ours: str = "filecue",
        statistic: Statistic = median,
    ) -> Row:
        def figure(name: str) -> Figure:
            return self.failures.get(name) or statistic(self.samples[name, quantity])

        return Row(work, quantity, figure(ours), peer, figure(peer) if peer else None, target)


def interleave(workspace: Workspace, title: str, contenders: Mapping[str, Contender], rounds: int) -> Results:
    results = Results()
    order = deque(contenders)
    for number in range(1, rounds + 1):
        for name in order:
            if name in results.failures:
                continue
            print(f"{title}: {name}, round {number} of {rounds}", file=sys.stderr)
            try:
                with workspace.scratch() as scratch:
                    for quantity, values in contenders[name](scratch).items():
                        results.samples[name, quantity] += values
            except Unmeasured as reason:
                results.failures[name] = Unmeasured(f"{name}: {reason}")
                print(f"  not measured: {results.failures[name]}", file=sys.stderr)
        order.rotate(-1)
    return results
