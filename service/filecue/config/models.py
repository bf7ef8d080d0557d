"""What can be configured. docs/configuration.md describes each key."""

import os
import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PrivateAttr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from filecue.config import fields
from filecue.config.fields import Duration, Many, OneOrMore, PositiveDuration, Table, TemplateText, Text
from filecue.rules import commands
from filecue.rules.changes import FileRule, Order
from filecue.rules.runs import BATCH_FILES, Batching, DisposalKind
from filecue.rules.selection import Spec
from filecue.rules.templates import template
from filecue.rules.values import Event
from filecue.system import logs

Params = Table[dict[str, JsonValue]]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)


class Disposal(Model):
    """What happens to a file after its jobs: `keep`, `delete`, `timestamp` or `{ move = "folder" }`."""

    move: fields.FolderTemplate | None = None
    _kind: DisposalKind | None = PrivateAttr(None)
    _base: str = PrivateAttr("")

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, value: object, handler: Any, info: ValidationInfo) -> Self:
        if isinstance(value, cls):
            return value
        value = fields.as_table(value)
        if not (value in ("keep", "delete", "timestamp") or (isinstance(value, dict) and value)):
            raise ValueError('must be "keep", "delete", "timestamp" or { move = "folder" }')
        disposal: Self = handler(value if isinstance(value, dict) else {})
        kinds: dict[object, DisposalKind] = {"delete": "delete", "timestamp": "timestamp"}
        disposal._kind = "move" if disposal.move else kinds.get(str(value))
        disposal._base = fields.base_folder(info)
        return disposal

    @cached_property
    def kind(self) -> DisposalKind | None:
        """None keeps the file."""
        return self._kind

    def resolve(self, folder: str) -> str:
        return os.path.normpath(os.path.join(self._base, folder))

    @property
    def target(self) -> str:
        return os.path.expanduser(self.move or "")

    @property
    def fixed_folder(self) -> str | None:
        """The folder that holds all of a move's targets, if the template starts with one."""
        start = template(self.target).fixed_start
        if not start:
            return None
        return self.resolve(start if start == self.target else os.path.dirname(start))


class Batch(Model):
    max_files: int = Field(BATCH_FILES, ge=1, le=BATCH_FILES)
    max_wait: Duration = 0.0


def _batch(value: object) -> object:
    value = fields.as_table(value)
    if isinstance(value, dict | Batch):
        return value
    try:
        return Batch() if TypeAdapter(bool).validate_python(value) else None
    except ValueError:
        raise ValueError('must be true, false or { max_files = 100, max_wait = "30s" }') from None


class Trigger(Model):
    type: Literal["files"] = "files"
    path: OneOrMore[fields.Folder]
    job: OneOrMore[Text]
    patterns: OneOrMore[fields.Glob] = ("*",)
    exclude: Many[fields.Glob] = ()
    case_sensitive: bool = False
    recursive: bool = False
    max_depth: int | None = Field(None, ge=0)
    detect: Literal["auto", "probe", "poll"] = "auto"
    poll: PositiveDuration | None = None
    params: Params = {}
    events: OneOrMore[Event] = ("created", "modified")
    settle: Duration = 10.0
    compare: Literal["content", "metadata"] = "content"
    existing: Literal["process", "ignore"] = "process"
    batch: Annotated[Batch | None, BeforeValidator(_batch)] = None
    order: Order = "oldest"
    min_size: fields.Size = 0
    max_age: PositiveDuration | None = None
    on_success: Disposal = Field(default_factory=lambda: Disposal.model_validate("keep"))
    on_failure: Disposal = Field(default_factory=lambda: Disposal.model_validate("keep"))

    @property
    def spec(self) -> Spec:
        depth = self.max_depth if self.recursive else 0
        return Spec(list(self.patterns), list(self.exclude), self.case_sensitive, depth)

    @cached_property
    def rule(self) -> FileRule:
        return FileRule(frozenset(self.events), self.settle, self.compare, self.min_size, self.max_age)

    @property
    def disposals(self) -> dict[str, Disposal]:
        return {"on_success": self.on_success, "on_failure": self.on_failure}

    @cached_property
    def targets(self) -> list[str]:
        """The folders that it is known to move files into."""
        return [folder for each in self.disposals.values() if (folder := each.fixed_folder)]

    def batching(self, jobs: "dict[str, Job]") -> Batching | None:
        if self.batch is None:
            return None
        return Batching(
            self.batch.max_files,
            self.batch.max_wait,
            in_environment=any(jobs[name].command for name in self.job),
            follow_up=not self.batch.model_fields_set,
        )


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
