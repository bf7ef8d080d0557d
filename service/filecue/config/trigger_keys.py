"""What can be configured of a trigger."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from filecue.config import fields, times
from filecue.config.disposals import Disposal, with_remote_targets
from filecue.config.fields import Duration, Many, Model, OneOrMore, Params, PositiveDuration, Table, Text
from filecue.config.mail import NotifyField
from filecue.config.s3 import S3
from filecue.config.sftp import Sftp
from filecue.rules import companions
from filecue.rules.changes import Order
from filecue.rules.conditions import Check, Repeat, When
from filecue.rules.runs import BATCH_FILES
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
    "download_limit",
}
# The keys that not every type of trigger takes.
KEYS_OF_TYPE = {
    "files": _OF_SETS | {"events", "compare", "existing", "batch", "min_size", "max_age", "unit"},
    "control": _OF_SETS | {"unknown_params"},
    "condition": {
        "settle",
        "check",
        "when",
        "match",
        "changed",
        "stable_for",
        "repeat",
        "first_check",
        "at",
        "if_late",
    },
}
CONTROL_SETTLE = 1.0

_Companion = Annotated[Text, AfterValidator(companions.check), AfterValidator(fields.glob_template)]


class Batch(Model):
    max_files: int = Field(BATCH_FILES, ge=1, le=BATCH_FILES, description="A batch with this many is ready at once")
    max_wait: Duration = Field(0.0, description="Another is ready this long after its first file settled")


def _batch(value: object) -> object:
    value = fields.as_table(value)
    if isinstance(value, dict | Batch):
        return value
    try:
        return Batch() if TypeAdapter(bool).validate_python(value) else None
    except ValueError:
        raise ValueError('must be true, false or { max_files = 100, max_wait = "30s" }') from None


_PLACE: TypeAdapter[str] = TypeAdapter(fields.Place)


def _working_folder(value: object, info: ValidationInfo) -> str | Literal[False] | None:
    """Read a folder or `false`, which comes as text from a variable."""
    word = str(value).lower()
    if word == "true":
        raise ValueError("name a folder, or leave it out for the hidden one")
    if word == "false":
        return False
    return None if value is None else _PLACE.validate_python(value, context=info.context)


class TriggerKeys(Model):
    type: Literal["files", "control", "condition"] = Field(
        "files", description="Or [`control`](control-files.md), [`condition`](conditions.md)"
    )
    path: OneOrMore[fields.DatedFolder] = Field(
        description="A folder, [`sftp://…` or `s3://…`](remote-sources.md), or a list of them. It may be missing at "
        "the start, and may [hold the date](time.md#dates-in-paths-and-patterns)"
    )
    job: OneOrMore[Text] = Field(description="A job, or several that run in order and stop at the first failure")
    patterns: OneOrMore[fields.Glob] = Field(
        ("*",), description="Which files count; see [Patterns](configuration.md#patterns)"
    )
    exclude: Many[fields.Glob] = Field((), description="Files that don't count, and folders that aren't entered")
    case_sensitive: bool = Field(False, description="By default, globs are blind to letter case and Unicode form")
    recursive: bool = Field(False, description="Subfolders too")
    max_depth: int | None = Field(
        None, ge=0, description="With `recursive`, the most levels of subfolders: `1` takes `a/x` and not `a/b/x`"
    )
    detect: Literal["auto", "probe", "poll"] = Field(
        "auto", description="Or `probe`, `poll`; see [Detection](configuration.md#detection)"
    )
    poll: PositiveDuration | None = Field(
        None,
        description="The least delay between full passes. Without it `10s`, or `5m` while inotify covers the source",
    )
    params: Params = Field({}, description="Overrides the job's `params`")
    events: OneOrMore[Event] = Field(
        ("created", "modified"), description="Also `deleted`. A rename is a deletion and a creation"
    )
    settle: Duration = Field(
        10.0, description="The guard window: how long a file must be unchanged, or absent. Any change starts it again"
    )
    compare: Literal["content", "metadata"] = Field(
        "content",
        description="`content`: new metadata with the same SHA-256 is no change. `metadata`: size and mtime decide, "
        "and nothing is hashed",
    )
    existing: Literal["process", "ignore"] = Field(
        "process",
        description="For the files that are there at the trigger's first start, or that an edit newly matches. "
        "`ignore` records them with no run and no hash; they then compare by size and mtime",
    )
    batch: Annotated[Batch | None, BeforeValidator(_batch)] = Field(
        None, description="`true` or a table, for [one run with many files](jobs.md#batches)"
    )
    order: Order = Field(
        "oldest",
        description="Or `newest`, `name`. Sorts the files of one pass or one burst of arrivals; later ones queue "
        "behind them",
    )
    min_size: fields.Size = Field(0, description="Smaller files wait until they have grown")
    max_age: PositiveDuration | None = Field(None, description="Files with an older mtime are recorded with no run")
    on_success: Disposal = Field(
        default_factory=lambda: Disposal.model_validate("keep"),
        description="What becomes of the file when its jobs have succeeded; see [Disposal](configuration.md#disposal)",
    )
    on_failure: Disposal = Field(
        default_factory=lambda: Disposal.model_validate("keep"), description="The same, when one has failed"
    )
    requires: Many[_Companion] = Field(
        (),
        description="Globs for a file's **companions**. Each must match at least one file, and all that match must "
        "have settled",
    )
    checksum: _Companion | None = Field(
        None, description="The name of a companion that must agree; see [Checksums](file-sets.md#checksums)"
    )
    incomplete_after: PositiveDuration | None = Field(
        None,
        description="A set that has waited this long fails, with no attempt, and follows `on_failure`. The time "
        "counts from when the file had settled, and across restarts. Without it, a set goes on waiting, and is "
        "reported as stuck",
    )
    unit: Literal["file", "folder"] = Field(
        "file", description="`folder`: the match is a marker; see [Folders](file-sets.md#folders)"
    )
    working_folder: Annotated[fields.Place | Literal[False] | None, PlainValidator(_working_folder)] = Field(
        None,
        description="Files are [moved here](file-sets.md#working-folders) before their run. Without it, local files "
        "that `on_success` moves or deletes are [taken aside](jobs.md#where-the-file-is) into a hidden folder; `false` "
        "leaves them in place",
    )
    unknown_params: Literal["fail", "ignore"] = Field(
        "fail", description="`ignore` passes over a control file's keys that the job doesn't declare"
    )
    check: Check | None = Field(None, description="What a condition measures; required")
    when: Text | None = Field(
        None,
        description="A comparator and an amount; required. The comparators are `<`, `<=`, `==`, `!=`, `>=` and `>`",
    )
    match: Literal["any", "all"] = Field(
        "any", description="For `file_size` and `file_age`: `any` file, or `all` of them. `all` of none is false"
    )
    changed: bool = Field(
        False,
        description="Only when a file is new, or has another size or mtime, since the trigger's first start or its "
        "last firing. For `file_size` and `file_age` it must be one that matches, and a firing uses up "
        "only the changes of those; for the others a deletion counts too",
    )
    stable_for: PositiveDuration | None = Field(
        None,
        description="Only when sizes have held still this long: with `any`, that of the matching file; otherwise "
        "those of all, with none added or removed",
    )
    repeat: Repeat = Field(
        "on_rise", description="Whether it fires again: `on_rise`, `every_check`, `until_match` or `once`"
    )
    first_check: Literal["immediately", "after_interval"] = Field(
        "immediately", description="`after_interval`: one `poll` after the trigger's first start"
    )
    at: times.TimeOfDay | None = Field(None, description='The time of the check, like `"06:30"`')
    if_late: Literal["now", "next"] = Field(
        "next",
        description="If the service starts after that time, and the day's check hasn't been made: check `now`, or "
        "wait for the `next`",
    )
    cron: times.CronText | None = Field(None, description="Passes happen at these times only; see [Cron](time.md#cron)")
    windows: times.Windows = Field((), description="[When it works](time.md#windows). Without them, always")
    timezone: times.Zone | None = Field(
        None,
        description="A name like `Europe/Berlin`, for all of the trigger's times and for `now` in templates. "
        "Without it, UTC",
    )
    calendar: Table[times.Calendar] | None = Field(
        None, description="The days on which it works; see [Calendars](time.md#calendars)"
    )
    expect: Table[times.Expect] | None = Field(
        None, description="A deadline; see [Files that never came](time.md#files-that-never-came)"
    )
    notify: NotifyField | None = Field(
        None, description="Recipients on top of the job's; see [Notices](destinations.md#notices)"
    )
    stuck_after: PositiveDuration = Field(
        3600.0,
        description="A file, run or disposal that has waited this long is reported as "
        "[`stuck`](troubleshooting.md#what-is-reported-as-stuck)",
    )
    sftp: Table[Sftp] | None = Field(None, description="The login to an [SFTP server](sftp.md)")
    s3: Table[S3] | None = Field(None, description="The endpoint and keys of a [bucket](s3.md)")
    download_to: fields.Folder | None = Field(
        None, description="A local folder for [copies](remote-sources.md#downloads) of a remote source's files"
    )
    download_limit: fields.PositiveSize | None = Field(
        None, description="The [most that downloads may take](remote-sources.md#room-on-disk) in `download_to`"
    )

    @model_validator(mode="before")
    @classmethod
    def _default_of_type(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        table = with_remote_targets(table)
        return {"settle": CONTROL_SETTLE, **table} if table.get("type") == "control" else table

    @field_validator("when")
    @classmethod
    def _fits_check(cls, when: str | None, info: ValidationInfo) -> str | None:
        if when is not None and info.data.get("check"):
            When.parse(info.data["check"], when)
        return when
