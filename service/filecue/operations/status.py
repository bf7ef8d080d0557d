"""The triggers at a glance, and their activity over time."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from filecue.config.triggers import Trigger
from filecue.operations import replies
from filecue.operations.replies import SourceStatus, TriggerState, TriggerStatus, optional_time, timestamp
from filecue.operations.safety import safety_of
from filecue.operations.scene import Scene
from filecue.rules import localtime
from filecue.store.hindrances import StuckNow
from filecue.store.history import SourceRecord
from filecue.store.replicas import Member
from filecue.triggers.loop import MOST_SHOWN

# Up to this many rows the ledger is counted; past it, the last pass's count is near enough.
_COUNTED = 2000
_BY_WEIGHT: Sequence[TriggerState] = ("offline", "paused", "unreachable", "checking", "sleeping", "ended")
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440)
_MOST_BUCKETS = 100
_STUCK_OF_A_CAUSE = 3


class _BySource(NamedTuple):
    """What the store knows beyond the status that each source has published."""

    tracked: Mapping[int, int]
    # The replica's name.
    watchers: Mapping[int, str]
    stuck: Mapping[int, Mapping[str, str]]
    transfers: Mapping[int, Sequence[replies.Transfer]]
    # This one is by trigger.
    reported: Mapping[str, Sequence[StuckNow]]


async def records_of(scene: Scene, only: str | None = None) -> dict[tuple[str, str], SourceRecord]:
    """By trigger and path, with the service's present status where this is the service."""
    found = {}
    for record in await scene.store.history.sources(only):
        loop = scene.loops.get(record.key)
        found[record.trigger, record.url] = record._replace(status=loop.status()) if loop else record
    return found


def mode_of(name: str, records: Mapping[tuple[str, str], SourceRecord], trigger: Trigger) -> str | None:
    return next(filter(None, (record.mode for path in trigger.path if (record := records.get((name, path))))), None)


async def status(scene: Scene, only: str | None = None) -> replies.Status:
    history = scene.store.history
    triggers = {only: scene.trigger(only)} if only else scene.settings.triggers
    records, counts = await records_of(scene, only), await history.run_counts()
    members, stuck = await scene.store.replicas.members(), await history.stuck_files()
    watchers = {source: each.name for each in members if not each.is_expired for source in each.sources}
    small = [
        record.key
        for name, trigger in triggers.items()
        for path in trigger.path
        if (record := records.get((name, path)))
        and trigger.type != "condition"
        and record.status.get("files", 0) < _COUNTED
    ]
    reported = await _reported_stuck(scene)
    tracked = dict(zip(small, await history.tracked(small, 10 * _COUNTED), strict=True))
    known = _BySource(tracked, watchers, stuck, await _transfers(scene), reported)
    runs: dict[str, dict[str, int]] = {}
    names_of = {record.key: record.trigger for record in records.values()}
    for (source, state), count in counts.items():
        of_trigger = runs.setdefault(names_of.get(source, ""), {})
        state = "waiting" if state in ("gathering", "delayed") else state
        of_trigger[state] = of_trigger.get(state, 0) + count
    problems = [*scene.problems(), *_silent_replicas(members), *_stuck_without_trigger(scene, reported)]
    return {
        "service": {
            "running": scene.running,
            "instance": scene.settings.instance,
            "now": timestamp(scene.clock.wall()),
            "problems": list(map(scene.redact, problems)),
            "replicas": [
                {
                    "name": each.name,
                    "joined": timestamp(each.joined),
                    "alive": not each.is_expired,
                    "sources": len(each.sources),
                }
                for each in members
            ],
        },
        "triggers": [
            _trigger(scene, name, trigger, records, known, runs.get(name, {})) for name, trigger in triggers.items()
        ],
    }


async def _transfers(scene: Scene) -> dict[int, list[replies.Transfer]]:
    by_source: dict[int, list[replies.Transfer]] = {}
    for each in await scene.store.downloads.under_way():
        by_source.setdefault(each.source, []).append({"run_id": each.run_id, "progress": each.progress})
    return by_source


def _silent_replicas(members: Sequence[Member]) -> list[str]:
    return [
        f"replica {each.name} is silent with {each.running:,} running, which count towards their jobs' concurrency; "
        f"unless it returns, they are taken over after {timestamp(each.until)}"
        for each in members
        if each.is_expired and each.running
    ]


async def _reported_stuck(scene: Scene) -> dict[str, list[StuckNow]]:
    by_trigger: dict[str, list[StuckNow]] = {}
    for stuck in (await scene.store.hindrances.stuck_now(_STUCK_OF_A_CAUSE)).values():
        by_trigger.setdefault(stuck.trigger, []).append(stuck)
    return by_trigger


def _count_stuck(reported: Sequence[StuckNow]) -> int:
    return sum(sum(each.counts.values()) for each in reported)


def _stuck_without_trigger(scene: Scene, reported: Mapping[str, Sequence[StuckNow]]) -> list[str]:
    """A trigger that has left the config has no row, so what is stuck there is a problem of the service."""
    return [
        f'the removed trigger "{name}" has left {_count_stuck(some):,} stuck; put it back, or cancel its runs'
        for name, some in reported.items()
        if name not in scene.settings.triggers
    ]


def _stuck_examples(scene: Scene, reported: Sequence[StuckNow]) -> list[replies.Stuck]:
    oldest = sorted((each for stuck in reported for each in stuck.examples), key=lambda each: each.since)
    return [
        {
            "cause": each.cause.value,
            "path": each.path,
            "reason": scene.redact(each.reason),
            "since": timestamp(each.since),
            "job": each.job,
            "run_id": each.run_id,
        }
        for each in oldest[:MOST_SHOWN]
    ]


def _trigger(
    scene: Scene,
    name: str,
    trigger: Trigger,
    records: Mapping[tuple[str, str], SourceRecord],
    known: _BySource,
    runs: Mapping[str, int],
) -> TriggerStatus:
    mode, wall = mode_of(name, records, trigger), scene.clock.wall()
    sources = []
    for path in trigger.path:
        record = records.get((name, path))
        key, told = (record.key, record.status) if record else (0, {})
        is_watched = key in known.watchers if scene.store.database.is_shared else scene.running
        sources.append(_source(path, key, told, mode, known, running=is_watched))
    state = min((source["state"] for source in sources), key=_BY_WEIGHT.index)
    last = min(sources, key=lambda source: source["last_pass"] or "")
    upcoming = min(sources, key=lambda source: source["next_pass"] or "~")
    deadline = trigger.expectation.deadline_after(wall) if trigger.expect and not mode else math.inf
    return {
        "name": name,
        "type": trigger.type,
        "jobs": list(trigger.job),
        "summary": trigger.summary,
        "state": state,
        "reason": "no replica has taken it up yet"
        if state == "offline" and scene.running
        else _reason(trigger, state, mode, sources, wall),
        "detection": ", ".join(dict.fromkeys(filter(None, (source["detection"] for source in sources)))) or None,
        "checks": sum(source["checks"] for source in sources),
        "last_pass": last["last_pass"],
        "last_pass_seconds": last["last_pass_seconds"],
        "next_pass": upcoming["next_pass"],
        "next_pass_reason": upcoming["next_pass_reason"],
        "next_deadline": timestamp(deadline) if deadline < math.inf else None,
        "tracked": sum(source["tracked"] for source in sources),
        "settling": sum(source["settling"] for source in sources),
        "runs": {
            "waiting": runs.get("waiting", 0),
            "running": runs.get("running", 0),
            "held": runs.get("held", 0),
            "failed": runs.get("failed", 0),
            "missed": runs.get("missed", 0),
        },
        "stuck": _count_stuck(known.reported.get(name, ())),
        "stuck_examples": _stuck_examples(scene, known.reported.get(name, ())),
        "safety": safety_of(scene.settings, trigger),
        "sources": sources,
    }


def _source(
    path: str, key: int, told: Mapping[str, Any], mode: str | None, known: _BySource, *, running: bool
) -> SourceStatus:
    state: TriggerState = "checking" if told.get("checking") else "sleeping"
    if mode or told.get("ended"):
        state = "paused" if mode == "paused" else "ended"
    elif not running or told.get("problem"):
        state = "unreachable" if running else "offline"
    waiting = {file: f"it can't be moved or deleted: {why}" for file, why in known.stuck.get(key, {}).items()}
    waiting |= told.get("waiting", {}) if running else {}
    is_active = state in ("checking", "sleeping", "unreachable")
    return {
        "path": path,
        "state": state,
        "detection": told.get("detection"),
        "checks": told.get("checks", 0),
        "last_pass": optional_time(told.get("last_pass")),
        "last_pass_seconds": told.get("last_pass_seconds"),
        "next_pass": optional_time(told.get("next_pass")) if is_active else None,
        "next_pass_reason": told.get("next_pass_reason") if is_active else None,
        "tracked": known.tracked.get(key, told.get("files", 0)),
        "settling": told.get("settling", 0) if running else 0,
        "problem": told.get("problem"),
        "problem_since": optional_time(told.get("problem_since")),
        "unreadable": told.get("unreadable", {}),
        "waiting": dict(islice(waiting.items(), MOST_SHOWN)),
        "transfers": list(known.transfers.get(key, ()))[:MOST_SHOWN] if running else [],
        "value": told.get("value"),
        "replica": known.watchers.get(key),
    }


def _reason(
    trigger: Trigger, state: TriggerState, mode: str | None, sources: Sequence[SourceStatus], wall: float
) -> str | None:
    if state == "ended":
        return "an operator has stopped it" if mode else f'repeat is "{trigger.repeat}"'
    if state in ("paused", "offline"):
        return "an operator has paused it" if state == "paused" else "the service is not running"
    for source in sources:
        if source["problem"] or source["unreadable"]:
            folder, problem = next(iter(source["unreadable"].items()), ("", ""))
            return (
                f"{source['path']}: {source['problem']}"
                if source["problem"]
                else f"{source['path']}/{folder}: {problem}"
            )
    return closed_until(trigger, wall)


def closed_until(trigger: Trigger, wall: float) -> str | None:
    schedule = trigger.schedule
    if schedule.is_open(wall):
        return None
    opens = schedule.next_opening(wall)
    return "it is outside its windows" + (f" until {localtime.show(opens, schedule.zone)}" if opens < math.inf else "")


async def sources_of(scene: Scene, trigger: str) -> list[int]:
    """Also of a trigger that has left the config, whose runs are still on record."""
    found = await scene.store.history.source_keys(trigger)
    if not found:
        scene.trigger(trigger)
    return found


async def activity(scene: Scene, seconds: float, trigger: str | None) -> replies.Activity:
    history = scene.store.history
    sources = await sources_of(scene, trigger) if trigger else await history.source_keys()
    step = next((each for each in _STEPS if seconds / 60 / each <= _MOST_BUCKETS), _STEPS[-1])
    count = math.ceil(seconds / 60 / step)
    first = (int(scene.clock.wall() // 60 // step) - count + 1) * step
    found = {number: rest for number, *rest in await history.activity(sources, first, step)}
    buckets: list[replies.Bucket] = []
    for number in range(count):
        arrivals, failures = found.get(number, (0, 0))
        buckets.append({"start": timestamp((first + number * step) * 60), "arrivals": arrivals, "failures": failures})
    return {"step_seconds": step * 60, "buckets": buckets}
