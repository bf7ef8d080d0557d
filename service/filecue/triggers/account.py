"""What a poll loop tells of its passes: in the log, in the metrics, and in the facts of its status."""

from collections.abc import Mapping
from typing import Any

from filecue.system.metrics import Metrics
from filecue.triggers.context import Context

_LASTING = ("checks", "last_pass", "last_pass_seconds", "files", "value", "problem_since")


class Account:
    def __init__(self, context: Context, metrics: Metrics) -> None:
        self._context = context
        self._counters = {
            kind: (metrics.scans.labels(context.name, kind), metrics.scan_seconds.labels(context.name, kind))
            for kind in ("full", "hinted")
        }
        self.facts: dict[str, Any] = {}
        self.problem: str | None = None
        self.last_pass = 0.0

    def recall(self, status: Mapping[str, Any]) -> None:
        self.facts = {key: status[key] for key in _LASTING if key in status}

    def count(self, kind: str, seconds: float) -> None:
        passes, time = self._counters[kind]
        passes.inc()
        time.inc(seconds)

    def pass_ended(self, reason: str, found: Mapping[str, object], seconds: float) -> None:
        context = self._context
        self.count("full", seconds)
        log = context.log.debug if self.last_pass else context.log.info
        log("pass_ended", path=context.source.url, reason=reason, **found, seconds=round(seconds, 3))
        self.last_pass = context.clock.wall()
        self.facts |= {
            **found,
            "checks": self.facts.get("checks", 0) + 1,
            "last_pass": self.last_pass,
            "last_pass_seconds": round(seconds, 4),
        }

    def set_problem(self, problem: str | None) -> None:
        context = self._context
        if problem and problem != self.problem:
            context.log.warning("source_unreachable", path=context.source.url, reason=problem)
        elif self.problem and not problem:
            context.log.info("source_reachable", path=context.source.url)
        self.problem = problem
        self.facts["problem_since"] = problem and (self.facts.get("problem_since") or context.clock.wall())
