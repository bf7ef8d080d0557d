"""What can be configured. docs/configuration.md describes each key."""

from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
)

from filecue.config import fields
from filecue.config.fields import Duration, Model, PositiveDuration, Table, Text
from filecue.config.jobs import Job
from filecue.config.locating import DEFAULT_STATE
from filecue.config.triggers import Trigger
from filecue.system import logs


def _token(token: str) -> str:
    if not (token and token.isascii() and token.isprintable() and " " not in token):
        raise ValueError("must be ASCII text with no spaces; leave it out to have one generated")
    return token


class Settings(Model):
    state: fields.StateFile = Field(DEFAULT_STATE, validate_default=True)
    instance: Text = Field("default", min_length=1)
    listen: fields.Listen = fields.Address("127.0.0.1", 8080)
    api_token: Annotated[Text, AfterValidator(_token)] | None = Field(None, repr=False)
    resume_runs: bool = True
    shutdown_grace: Duration = 25.0
    history: PositiveDuration = 30 * 86400.0
    log_level: Annotated[logs.Level, BeforeValidator(lambda level: str(level).lower())] = "info"
    log_format: logs.Format = "auto"
    triggers: Table[dict[str, Table[Trigger]]] = {}
    jobs: Table[dict[str, Table[Job]]] = {}
    _secret_values: tuple[str, ...] = PrivateAttr(())

    @property
    def from_secret_files(self) -> tuple[str, ...]:
        """What they have given to jobs."""
        return self._secret_values
