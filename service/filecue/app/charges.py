"""Each source as the config has it, whether or not this service is the one that watches it."""

import hashlib
import json
from dataclasses import dataclass

from filecue.config.models import Settings
from filecue.config.triggers import Trigger
from filecue.handover.route import Route
from filecue.rules import dated
from filecue.rules.notices import MAIL_JOB
from filecue.rules.runs import Batching
from filecue.rules.selection import Selection
from filecue.sources import kinds
from filecue.store.firings import Plan
from filecue.store.replicas import Offered
from filecue.store.sources import Declared, Record


@dataclass(frozen=True)
class Charge:
    settings: Settings
    name: str
    path: str
    selection: Selection
    # The wall time from which a new or edited trigger's files are arrivals.
    since: float
    # The keys of the sources that are watched together with it, its own among them: a timekeeper needs all of its
    # trigger's.
    unit: tuple[int, ...]

    @property
    def trigger(self) -> Trigger:
        return self.settings.triggers[self.name]

    def is_outdated_by(self, settings: Settings) -> bool:
        return _basis(self.settings, self.name) != _basis(settings, self.name)

    def selection_after(self, record: Record) -> Selection:
        """What was moved into a subfolder stays out of view when the target is edited."""
        if self.selection.targets == set(record.memory.targets):
            return self.selection
        return self.selection.with_targets(self.selection.targets.union(record.memory.targets))

    def unwatched(self, record: Record) -> Route:
        """Enough to carry out its runs."""
        trigger, selection = self.trigger.at_source(self.path), self.selection_after(record)
        source = kinds.unwatched(dated.root_of(self.path), selection, trigger)
        source.place = record.memory.place
        return Route(
            self.name, trigger, selection, source, record.key, subscriptions=self.settings.subscriptions(trigger)
        )

    def offered(self) -> Offered:
        trigger = self.trigger
        told = [each for some in self.settings.subscriptions(trigger).values() for each in some]
        jobs = {*trigger.job, *trigger.on_missed, *(job for each in told for job in (*each.jobs, MAIL_JOB))}
        # What the record depends on, and no more: replicas may differ in the rest, such as a pod's name in a param.
        question = trigger.type == "condition" and trigger.condition.question
        lasting = [self.name, declared(trigger), trigger.type, trigger.keeps_time, question]
        return Offered(jobs, self.unit[0], hashlib.sha256(json.dumps(lasting).encode()).hexdigest())

    def plan(self, route: Route, *, once: bool) -> Plan:
        trigger = route.trigger
        batching = _batching(self.settings, trigger)
        if batching and once:
            batching = batching._replace(max_wait=0.0)
        return Plan(
            route.key,
            route.source.url,
            trigger.job[0],
            batching,
            trigger.working_folder,
            trigger.expect is not None,
            route.selection.date_folder if trigger.is_dated else None,
        )


def declared(trigger: Trigger) -> Declared:
    return Declared(trigger.path, trigger.job, trigger.lasting_spec)


def _basis(settings: Settings, name: str) -> object:
    """All of the config that a trigger's tasks are built from."""
    trigger = settings.triggers.get(name)
    return trigger and (
        trigger,
        _batching(settings, trigger),
        settings.subscriptions(trigger),
        trigger.has_sets and settings.jobs[trigger.job[0]].params,
    )


def _batching(settings: Settings, trigger: Trigger) -> Batching | None:
    jobs = [settings.jobs[name] for name in trigger.job]
    return trigger.batching(
        in_environment=any(job.command or job.kubernetes for job in jobs), as_json=any(job.kubernetes for job in jobs)
    )
