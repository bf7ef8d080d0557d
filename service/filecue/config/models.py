"""What can be configured at the top level."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, PrivateAttr

from filecue.config import fields
from filecue.config.fields import Duration, Model, PositiveDuration, Table, Text
from filecue.config.jobs import Job
from filecue.config.locating import DEFAULT_INSTANCE, DEFAULT_STATE
from filecue.config.mail import Smtp
from filecue.config.triggers import Trigger
from filecue.rules import states
from filecue.rules.notices import MAIL_JOB, Subscription
from filecue.system import logs


def _token(token: str) -> str:
    if not (token and token.isascii() and token.isprintable() and " " not in token):
        raise ValueError("must be ASCII text with no spaces; leave it out to have one generated")
    return token


def _lease(seconds: float) -> float:
    if not 6 <= seconds <= 86400:
        raise ValueError('must be from "6s" to "1d": a replica needs its last 4 seconds to end its jobs')
    return seconds


def _outage_grace(seconds: float) -> float:
    if seconds > 86400:
        raise ValueError('must be at most "1d": the attempts of a replica whose machine has died wait for as long')
    return seconds


class Settings(Model):
    state: fields.State = Field(
        DEFAULT_STATE,
        validate_default=True,
        repr=False,
        description="The SQLite file, on a local disk; a folder named like it plus `-work` is kept beside it. Or a "
        "`postgresql://` URL, for [replicas](scaling.md)",
    )
    instance: Text = Field(
        DEFAULT_INSTANCE,
        min_length=1,
        description="Keeps apart installations that share a PostgreSQL database, or use one SQLite file in turn",
    )
    lease: Annotated[Duration, AfterValidator(_lease)] = Field(
        10.0, description="On PostgreSQL: how long a replica may be silent before the others take over its sources"
    )
    outage_grace: Annotated[Duration, AfterValidator(_outage_grace)] = Field(
        90.0,
        description="On PostgreSQL: how long running jobs go on while their replica [can't reach the "
        "database](scaling.md#when-something-fails). The attempts of a replica whose machine has died wait 4 seconds "
        "longer",
    )
    max_running: int | None = Field(
        None, ge=1, description="How many runs this process has at once, over all jobs. Without it, there is no cap"
    )
    listen: fields.Listen = Field(
        fields.Address("127.0.0.1", 8080),
        description="Probes, metrics, the API and the dashboard. Port 0 picks a free one",
    )
    api_token: Annotated[Text, AfterValidator(_token)] | None = Field(
        None, repr=False, description="The [API's token](api.md#the-token). Without it, one is generated"
    )
    resume_runs: bool = Field(
        True,
        description="`false` holds the runs left from before a restart, until `filecue runs retry` or a start with "
        "`true`. New files still run",
    )
    shutdown_grace: Duration = Field(25.0, description="How long running jobs get after SIGTERM")
    history: PositiveDuration = Field(
        30 * 86400.0,
        description="How long ended runs and their output are kept. The ledger stays, and so do failed and missed runs "
        "until they are retried, dismissed or handled by a later run",
    )
    log_level: Annotated[logs.Level, BeforeValidator(lambda level: str(level).lower())] = Field(
        "info", description="The least level that is logged"
    )
    log_format: logs.Format = Field("auto", description="`auto` is text on a terminal and JSON elsewhere")
    smtp: Table[Smtp] | None = Field(None, description="The server for [mail](destinations.md#mail)")
    triggers: Table[dict[str, Table[Trigger]]] = Field({}, description="What to watch, by name")
    jobs: Table[dict[str, Table[Job]]] = Field({}, description="What to do, by name")
    _secret_values: tuple[str, ...] = PrivateAttr(())
    _warnings: tuple[str, ...] = PrivateAttr(())

    def model_post_init(self, _: object) -> None:
        if self.smtp:
            self.jobs[MAIL_JOB] = Job.model_validate({"email": self.smtp.sender})
        for job in (job for job in self.jobs.values() if job.email):
            job._smtp = self.smtp

    def subscriptions(self, trigger: Trigger) -> dict[str | None, list[Subscription]]:
        """Who hears of each of its jobs; under None, who hears of the trigger itself."""
        found: dict[str | None, list[Subscription]] = {}
        for name in (*trigger.job, *trigger.on_missed):
            of_job = self.jobs[name].notify
            found[name] = [of_job.subscription()] if of_job else []
            if trigger.notify:
                added = trigger.notify.subscription(of_job)
                # For the trigger, success is that of its last job.
                found[name].append(
                    added if name == trigger.job[-1] else added._replace(on=set(added.on) - {"succeeded"})
                )
        found[None] = [each for name in trigger.job for each in found[name]]
        return {name: some for name, some in found.items() if some}

    def params_of(self, trigger: Trigger) -> dict[str, JsonValue]:
        """Those of its first job, which name a file's companions."""
        return self.jobs[trigger.job[0]].params | trigger.params

    @property
    def warnings(self) -> tuple[str, ...]:
        """What is probably a mistake, though it can be meant. Each starts with its key."""
        return self._warnings

    @property
    def used_jobs(self) -> set[str]:
        """Those that a trigger, a missed deadline or a notice can start."""
        owners: list[Job | Trigger] = [*self.jobs.values(), *self.triggers.values()]
        of_notices = {job for owner in owners if owner.notify for job in (*owner.notify.jobs, MAIL_JOB)}
        return of_notices | {job for trigger in self.triggers.values() for job in (*trigger.job, *trigger.on_missed)}

    @property
    def credentials(self) -> list[str]:
        """Those for the state, sources and destinations."""
        owners: list[Job | Trigger] = [*self.jobs.values(), *self.triggers.values()]
        found = [*states.passwords(self.state), *(secret for owner in owners for secret in owner.secrets)]
        return list(filter(None, found))

    @property
    def from_secret_files(self) -> tuple[str, ...]:
        """What they have given to jobs."""
        return self._secret_values
