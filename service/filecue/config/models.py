"""What can be configured. docs/configuration.md describes each key."""

from typing import Annotated

from pydantic import (
    BeforeValidator,
    Field,
)

from filecue.config import fields
from filecue.config.fields import Duration, Model, PositiveDuration, Table, Text
from filecue.config.jobs import Job
from filecue.config.triggers import Trigger
from filecue.system import logs


class Settings(Model):
    state: fields.StateFile = Field("filecue.db", validate_default=True)
    instance: Text = Field("default", min_length=1)
    listen: fields.Listen = fields.Address("127.0.0.1", 8080)
    resume_runs: bool = True
    shutdown_grace: Duration = 25.0
    history: PositiveDuration = 30 * 86400.0
    log_level: Annotated[logs.Level, BeforeValidator(lambda level: str(level).lower())] = "info"
    log_format: logs.Format = "auto"
    triggers: Table[dict[str, Table[Trigger]]] = {}
    jobs: Table[dict[str, Table[Job]]] = {}
