"""What can be configured of a trigger. docs/configuration.md describes each key."""

import os
from collections.abc import Iterable
from datetime import UTC
from functools import cached_property
from itertools import filterfalse
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from filecue.config import fields, times
from filecue.config.destinations import NotifyField
from filecue.config.fields import Duration, Many, Model, OneOrMore, Params, PositiveDuration, Table, Text
from filecue.config.remotes import S3, Sftp
from filecue.rules import companions, dated, delays, places
from filecue.rules.changes import FileRule, Order
from filecue.rules.conditions import Check, Condition, Repeat, When
from filecue.rules.cron import Cron
from filecue.rules.runs import BATCH_FILES, Batching, DisposalKind
from filecue.rules.schedules import Expectation, Schedule
from filecue.rules.selection import Selection, Spec
from filecue.rules.templates import template
from filecue.rules.values import Event

_OF_SETS = {
    "settle",
    "order",
    "requires",
    "checksum",
    "incomplete_after",
    "working_folder",
    "on_success",
    "on_failure",
    "download_to",
}
# The keys that not every type of trigger takes.
KEYS_OF_TYPE = {
    "files": _OF_SETS | {"events", "compare", "existing", "batch", "min_size", "max_age", "unit"},
    "control": _OF_SETS | {"unknown_params"},
    "condition": {"check", "when", "match", "changed", "stable_for", "repeat", "first_check", "at", "if_late"},
}
_CONTROL_SETTLE = 1.0

_Companion = Annotated[Text, AfterValidator(companions.check), AfterValidator(fields.glob_template)]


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
        return places.resolve(self._base, folder)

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


def _with_remote_targets(table: dict[str, Any]) -> dict[str, Any]:
    """A remote trigger's folders lie on its server, and relative ones start at its source."""
    try:
        given = fields.as_list(table.get("path"))
        paths = (
            [dated.root_of(path) for path in given if isinstance(path, str)] if isinstance(given, list | tuple) else []
        )
        disposals = {key: fields.as_table(table.get(key)) for key in ("on_success", "on_failure")}
    except ValueError:
        return table
    url = places.url(paths[0]) if paths else None
    if url is None:
        return table

    def on_server(folder: object) -> object:
        if not isinstance(folder, str) or "://" in folder or not folder:
            return folder
        if not folder.startswith(("/", "~/")) and paths[1:]:
            raise ValueError(
                f'with several paths, "{folder}" must be written from the top of the server, starting with "/"'
            )
        return f"{url.origin}/{folder.lstrip('/')}" if folder.startswith(("/", "~/")) else f"{url}/{folder}"

    moves = {
        key: {**each, "move": on_server(each["move"])}
        for key, each in disposals.items()
        if isinstance(each, dict) and "move" in each
    }
    return table | moves | ({"working_folder": on_server(table["working_folder"])} if "working_folder" in table else {})


class Trigger(Model):
    type: Literal["files", "control", "condition"] = "files"
    path: OneOrMore[fields.DatedFolder]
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
    requires: Many[_Companion] = ()
    checksum: _Companion | None = None
    incomplete_after: PositiveDuration | None = None
    unit: Literal["file", "folder"] = "file"
    working_folder: fields.Place | None = None
    unknown_params: Literal["fail", "ignore"] = "fail"
    check: Check | None = None
    when: Text | None = None
    match: Literal["any", "all"] = "any"
    changed: bool = False
    stable_for: PositiveDuration | None = None
    repeat: Repeat = "on_rise"
    first_check: Literal["immediately", "after_interval"] = "immediately"
    at: times.TimeOfDay | None = None
    if_late: Literal["now", "next"] = "next"
    cron: times.CronText | None = None
    windows: times.Windows = ()
    timezone: times.Zone | None = None
    calendar: Table[times.Calendar] | None = None
    expect: Table[times.Expect] | None = None
    notify: NotifyField | None = None
    sftp: Table[Sftp] | None = None
    s3: Table[S3] | None = None
    download_to: fields.Folder | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_of_type(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        table = _with_remote_targets(table)
        return {"settle": _CONTROL_SETTLE, **table} if table.get("type") == "control" else table

    @field_validator("when")
    @classmethod
    def _fits_check(cls, when: str | None, info: ValidationInfo) -> str | None:
        if when is not None and info.data.get("check"):
            When.parse(info.data["check"], when)
        return when

    def at_source(self, path: str) -> "Trigger":
        """With the defaults of that kind of source."""
        url = places.url(path)
        if url is None:
            return self
        values = {key: getattr(self, key) for key in type(self).model_fields}
        values["compare"] = self.compare if "compare" in self.model_fields_set else "metadata"
        if url.scheme == "sftp":
            # Its times are whole seconds, so a shorter window could miss a write.
            values["settle"] = max(self.settle, 1.0)
        elif "settle" not in self.model_fields_set or (self.type == "control" and self.settle == _CONTROL_SETTLE):
            # An object is whole when it is listed, though a folder of them isn't.
            values["settle"] = self.settle if self.unit == "folder" else 0.0
        return Trigger.model_construct(self.model_fields_set, **values)

    @property
    def urls(self) -> list[places.Url]:
        return list(filter(None, map(places.url, self.path)))

    @property
    def secrets(self) -> list[str | None]:
        sftp, s3 = self.sftp or Sftp(), self.s3 or S3()
        return [sftp.password, sftp.key, sftp.passphrase, s3.access_key_id, s3.secret_access_key, s3.session_token]

    @property
    def companions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.requires, *filter(None, [self.checksum]))))

    @property
    def has_sets(self) -> bool:
        return bool(self.companions) or self.unit == "folder"

    @property
    def spec(self) -> Spec:
        # A marker lies in a subfolder.
        depth = self.max_depth if self.recursive else int(self.unit == "folder")
        shapes = [companions.shape(text) for text in self.companions]
        patterns, exclude = (
            [dated.render(each, dated.SOME_DAY, UTC) for each in globs] for globs in (self.patterns, self.exclude)
        )
        return Spec(patterns, exclude, self.case_sensitive, depth, shapes)

    @property
    def lasting_spec(self) -> Spec:
        """All that it could select on any day."""
        if not self.is_dated:
            return self.spec
        patterns = [f"**/{companions.shape(each).removeprefix('**/')}" for each in self.patterns]
        return self.spec._replace(
            patterns=patterns, exclude=list(filterfalse(dated.is_dated, self.exclude)), depth=None
        )

    @property
    def is_dated(self) -> bool:
        return any(map(dated.is_dated, (*self.path, *self.patterns, *self.exclude)))

    def selection(self, path: str, own: Iterable[str], targets: Iterable[str], wall: float) -> Selection:
        if not self.is_dated:
            return Selection(self.spec, own, targets)
        dates = dated.Dates(path, self.patterns, self.exclude, self.schedule.zone)
        return dated.DatedSelection(dates, self.spec, own, targets, wall)

    @cached_property
    def schedule(self) -> Schedule:
        # A calendar alone makes whole days of it.
        windows = self.windows or ([times.Window.model_validate({})] if self.calendar else [])
        return Schedule(
            ZoneInfo(self.timezone) if self.timezone else UTC,
            [window.rule(self.calendar) for window in windows],
            self.cron if self.at is None else Cron.daily(self.at),
        )

    @cached_property
    def expectation(self) -> Expectation:
        assert self.expect
        return self.expect.rule(self.schedule, self.calendar)

    @property
    def calendars(self) -> dict[str, times.Calendar]:
        """By key."""
        found = {"calendar": self.calendar, "expect.calendar": self.expect.calendar if self.expect else None}
        found |= {f"windows[{number}].calendar": window.calendar for number, window in enumerate(self.windows)}
        return {key: calendar for key, calendar in found.items() if calendar}

    @property
    def keeps_time(self) -> bool:
        return bool(self.schedule.windows or self.schedule.cron or self.expect or self.is_dated)

    @cached_property
    def ends_at_success(self) -> bool:
        return any(window.until_first_success for window in self.windows)

    @property
    def on_missed(self) -> tuple[str, ...]:
        return self.expect.on_missed if self.expect else ()

    @property
    def detection(self) -> Literal["auto", "probe", "poll"]:
        is_timed = self.schedule.cron is not None and self.detect == "auto"
        return "poll" if is_timed or len(self.urls) == len(self.path) or not self.takes_hints else self.detect

    @cached_property
    def rule(self) -> FileRule:
        # A control file is never compared with an earlier one, so nothing reads it but its params.
        compare = "metadata" if self.type == "control" else self.compare
        return FileRule(frozenset(self.events), self.settle, compare, self.min_size, self.max_age)

    @cached_property
    def condition(self) -> Condition:
        assert self.check
        when = When.parse(self.check, self.when or "")
        return Condition(self.check, when, self.match == "all", self.changed, self.stable_for, self.repeat)

    @property
    def takes_hints(self) -> bool:
        """A condition's check is a full pass, so a hint may bring one forward only where no pace has been asked for."""
        is_unpaced = self.poll is None and self.repeat in ("on_rise", "until_match") and self.check != "free_space"
        is_timed = self.schedule.cron or any(window.every or window.until_first_success for window in self.windows)
        return self.type != "condition" or (is_unpaced and not is_timed)

    @property
    def default_poll(self) -> float:
        return delays.POLL_FOR_CONTROL_FILES if self.type == "control" else delays.POLL

    @property
    def disposals(self) -> dict[str, Disposal]:
        return {"on_success": self.on_success, "on_failure": self.on_failure}

    @cached_property
    def targets(self) -> list[str]:
        """The folders that it is known to move files into."""
        return list(filter(None, [*(each.fixed_folder for each in self.disposals.values()), self.working_folder]))

    def batching(self, *, in_environment: bool, as_json: bool = False) -> Batching | None:
        if self.batch is None:
            return None
        return Batching(
            self.batch.max_files,
            self.batch.max_wait,
            in_environment=in_environment,
            as_json=as_json,
            follow_up=not self.batch.model_fields_set,
        )
