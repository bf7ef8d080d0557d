"""What follows from a trigger's keys."""

from collections.abc import Iterable
from datetime import UTC
from functools import cached_property
from itertools import filterfalse
from typing import Literal
from zoneinfo import ZoneInfo

from filecue.config import times
from filecue.config.disposals import Disposal
from filecue.config.s3 import S3
from filecue.config.sftp import Sftp
from filecue.config.trigger_keys import TriggerKeys
from filecue.rules import companions, dated, delays, places
from filecue.rules.changes import FileRule
from filecue.rules.conditions import Condition, When
from filecue.rules.cron import Cron
from filecue.rules.runs import Batching
from filecue.rules.schedules import Expectation, Schedule
from filecue.rules.selection import Selection, Spec

_LINGER_WINDOWS = 30


class Trigger(TriggerKeys):
    def at_source(self, path: str) -> "Trigger":
        """With the defaults of that kind of source."""
        url = places.url(path)
        if url is None and not self.stable_for:
            return self
        values = {key: getattr(self, key) for key in type(self).model_fields}
        if self.stable_for and "settle" not in self.model_fields_set:
            # The condition has said how long is still enough.
            values["settle"] = min(self.settle, self.stable_for)
        if url is None:
            return Trigger.model_construct(self.model_fields_set, **values)
        values["compare"] = self.compare if "compare" in self.model_fields_set else "metadata"
        if url.scheme == "sftp" or self.type == "control":
            # Its times are whole seconds, so a shorter window could miss a write, or take the next signal for this one.
            values["settle"] = max(values["settle"], 1.0)
        elif "settle" not in self.model_fields_set:
            # An object is whole when it is listed, though a folder of them isn't.
            values["settle"] = self.settle if self.unit == "folder" else 0.0
        return Trigger.model_construct(self.model_fields_set, **values)

    @property
    def urls(self) -> list[places.Url]:
        return list(filter(None, map(places.url, self.path)))

    @property
    def secrets(self) -> list[str | None]:
        sftp, s3 = self.sftp or Sftp(), self.s3 or S3()
        return [*sftp.secrets, s3.access_key_id, s3.secret_access_key, s3.session_token]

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
        keeps_reads = bool(self.download_to) and self.type != "control"
        return FileRule(frozenset(self.events), self.settle, compare, self.min_size, self.max_age, keeps_reads)

    @cached_property
    def condition(self) -> Condition:
        assert self.check
        when = When.parse(self.check, self.when or "")
        return Condition(self.check, when, self.match == "all", self.changed, self.stable_for, self.repeat)

    @property
    def summary(self) -> str:
        """What it waits for, in a few words."""
        return f"{self.check} {self.when}" if self.type == "condition" else ", ".join(self.patterns)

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

    @property
    def reads_before_runs(self) -> bool:
        """Whether it needs the content of files to decide on them."""
        return bool(self.checksum) or (self.type == "files" and self.rule.compare == "content")

    def takes_aside(self, url: str) -> bool:
        """Say whether the files of this source go into a hidden folder for their run."""
        return self.working_folder is None and self.on_success.kind is not None and not places.url(url)

    @property
    def linger(self) -> float:
        """How long a file is still looked at after its disposal, where its writers can't be seen."""
        return _LINGER_WINDOWS * self.settle

    @cached_property
    def targets(self) -> list[str]:
        """The folders that it is known to move files into."""
        folders = [each.fixed_folder for each in self.disposals.values()]
        return [folder for folder in (*folders, self.working_folder) if folder]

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
