"""What can be configured. docs/configuration.md describes each key."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from filecue.config import fields
from filecue.config.fields import Duration, Model, OneOrMore, Params, PositiveDuration, Table, TemplateText, Text
from filecue.config.triggers import Trigger
from filecue.rules import commands
from filecue.rules.templates import template
from filecue.system import logs


class Job(Model):
    command: OneOrMore[TemplateText] | None = None
    python: Text | None = None
    concurrency: int = Field(1, ge=1, le=10_000)
    timeout: PositiveDuration | None = None
    retries: int = Field(0, ge=0)
    backoff: Duration = 5.0
    on_interrupt: Literal["rerun", "fail"] = "rerun"
    max_output: fields.Size = Field(64 * 1024, le=16 * 1024**2)
    params: Params = {}
    env: Table[dict[fields.VariableName, fields.SecretTemplateText]] = Field({}, repr=False)
    cwd: fields.Folder = Field(".", validate_default=True)

    @field_validator("command")
    @classmethod
    def _names_stay_data(cls, command: tuple[str, ...] | None) -> tuple[str, ...] | None:
        in_scripts = list(commands.scripts(command or ()))
        for position in in_scripts:
            if command and template(command[position]).variables:
                raise ValueError(
                    f"argument {position} is run as a script, so a placeholder in it would let a file name run "
                    'as code; read the variable "$FileName" in the script, or pass the value in env'
                )
        if command and len(command) == 1 and " " in command[0] and not re.match(r"[./~][^{%]*$", command[0]):
            raise ValueError('there is no shell to split it into words; write a list, like ["load", "{{ file.path }}"]')
        if command and {"$FileName", "${FileName}"} & {
            word for position, word in enumerate(command) if position not in in_scripts
        }:
            raise ValueError("there is no shell to expand $FileName; write {{ file.path }}")
        if command and not command[0]:
            raise ValueError("the program's name is empty")
        return command

    @field_validator("python")
    @classmethod
    def _names_a_function(cls, target: str | None) -> str | None:
        if target is not None and (not re.fullmatch(r"[\w.]+:[\w.]+", target) or ".py:" in target):
            raise ValueError('must be "module:function", like "tasks:load" for load() in tasks.py')
        return target

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if (self.command is None) == (self.python is None):
            raise ValueError("needs exactly one of command and python")
        return self

    @property
    def templates(self) -> dict[str, str]:
        """Each template, by its key."""
        words = {f"command[{position}]": word for position, word in enumerate(self.command or ())}
        return words | {f"env.{name}": value for name, value in self.env.items()}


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
