"""Each source as the config has it, whether or not this service is the one that watches it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from filecue.config.models import Settings
from filecue.config.triggers import Trigger
from filecue.handover.route import Route
from filecue.rules.notices import MAIL_JOB, Subscription
from filecue.rules.runs import Batching
from filecue.rules.selection import Selection
from filecue.store.firings import Plan
from filecue.store.replicas import Offered
from filecue.store.sources import Declared, Record


class Basis(NamedTuple):
    """All of the config that a trigger's tasks are built from."""

    trigger: Trigger
    batching: Batching | None
    subscriptions: Mapping[str | None, Sequence[Subscription]]
    # For the templates that name a file's companions.
    params: Mapping[str, Any]

    @classmethod
    def of(cls, settings: Settings, name: str) -> Self:
        trigger = settings.triggers[name]
        jobs = [settings.jobs[job] for job in trigger.job]
        as_json = any(job.kubernetes for job in jobs)
        batching = trigger.batching(in_environment=as_json or any(job.command for job in jobs), as_json=as_json)
        params = settings.params_of(trigger) if trigger.has_sets else {}
        return cls(trigger, batching, settings.subscriptions(trigger), params)


@dataclass(frozen=True)
class Charge:
    name: str
    path: str
    basis: Basis
    selection: Selection
    # The wall time from which a new or edited trigger's files are arrivals.
    since: float
    # The keys of the sources that are watched together with it, its own among them: a timekeeper needs all of its
    # trigger's.
    unit: tuple[int, ...]

    @property
    def trigger(self) -> Trigger:
        return self.basis.trigger

    def is_outdated_by(self, settings: Settings) -> bool:
        return self.name not in settings.triggers or Basis.of(settings, self.name) != self.basis

    def unwatched(self, record: Record) -> Route:
        route = Route.unwatched(self.name, self.trigger, self.path, self.selection, record.key, record.memory)
        return replace(route, subscriptions=self.basis.subscriptions)

    def offered(self) -> Offered:
        trigger = self.trigger
        told = [each for some in self.basis.subscriptions.values() for each in some]
        jobs = {*trigger.job, *trigger.on_missed, *(job for each in told for job in (*each.jobs, MAIL_JOB))}
        # What the record depends on, and no more: replicas may differ in the rest, such as a pod's name in a param.
        question = trigger.type == "condition" and trigger.condition.question
        lasting = [self.name, declared(trigger), trigger.type, trigger.keeps_time, question]
        return Offered(jobs, self.unit[0], hashlib.sha256(json.dumps(lasting).encode()).hexdigest())

    def plan(self, route: Route, *, once: bool) -> Plan:
        trigger, batching = route.trigger, self.basis.batching
        if batching and once:
            batching = batching._replace(max_wait=0.0)
        return Plan(
            route.key,
            route.source.url,
            trigger.job[0],
            batching,
            trigger.working_folder or None,
            trigger.expect is not None,
            route.selection.date_folder if trigger.is_dated else None,
            trigger.type == "control",
            route.takes_aside,
        )


def declared(trigger: Trigger) -> Declared:
    endpoint = trigger.s3.endpoint if trigger.s3 else None
    jump_host = trigger.sftp.jump.host if trigger.sftp and trigger.sftp.jump else None
    return Declared(trigger.path, trigger.job, trigger.lasting_spec, endpoint or jump_host)
