"""The real loops, timekeeper, store and runner over hours and days of an injected clock.

A part is stepped only when it has asked to be, or has been woken, so a missing wake-up or a spin fails a test.
"""

import asyncio
import math
import os
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest

from filecue.actions.protocol import Action
from filecue.config.load import load
from filecue.rules.runs import Result
from filecue.store.database import StateError
from filecue.system import logs
from filecue.system.clock import Clock
from tests.support.stepped import Service

# In the past, so that files' ctimes lie ahead, as on a server whose clock is fast, and their first sight counts.
MONDAY = datetime(2021, 3, 1, tzinfo=UTC)
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
OFFICE = {"from": "08:00", "to": "17:00"}
QUARTERS = [f"mon {minutes // 60:02}:{minutes % 60:02}:00" for minutes in range(8 * 60, 17 * 60 + 1, 15)]
BY_NINE = {"by": "09:00", "on_missed": "alarm"}
TODAY = "{{ now.strftime('%d') }}"
ANY_FILE = {"type": "condition", "check": "file_count", "when": ">= 1", "settle": 0, "poll": None}


class Start(NamedTuple):
    time: str
    run: dict
    files: list


class World(Action):
    """Times are written like "tue 08:00", in the week that begins at `monday`."""

    def __init__(self, home):
        self.home, self.inbox = home, home / "in"
        self.inbox.mkdir()
        self.monday = MONDAY
        self.monotonic, self.offset = 1000.0, 0.0
        self.service = None
        self.passes, self.starts = [], []
        self.outcome = "succeeded"
        # While it is set, claimed runs stay in the queue.
        self.busy = False

    def _read_monotonic(self):
        # As on a real clock, no two readings are equal.
        self.monotonic += 1e-6
        return self.monotonic

    def wall(self):
        return self._read_monotonic() + self.offset

    def instant(self, text):
        day, clock = text.split()
        hours, minutes, seconds = [*map(int, clock.split(":")), 0][:3]
        return (self.monday + timedelta(DAYS.index(day), hours * 3600 + minutes * 60 + seconds)).timestamp()

    def now(self):
        since = datetime.fromtimestamp(self.wall(), UTC) - self.monday
        return f"{DAYS[since.days % 7]} {MONDAY + since:%H:%M:%S}"

    def set_clock(self, text):
        self.offset = self.instant(text) - self.monotonic

    def make_present(self, text):
        """Move the week so that this is the real time, which files get as their ctime."""
        self.monday += timedelta(seconds=int(time.time()) - self.instant(text))

    def time_of_day(self, text):
        return f"{datetime.fromtimestamp(self.instant(text), UTC):%H:%M:%S}"

    async def boot(self, when, job=None, /, **keys):
        """With no keys, it is a restart. The service has been down since the last step."""
        await self.stop()
        if keys:
            trigger = {"path": str(self.inbox), "job": "j", "detect": "poll", "settle": 10} | keys
            settings = {
                "state": str(self.home / "db"),
                "triggers": {"t": {key: value for key, value in trigger.items() if value is not None}},
                "jobs": {"j": {"command": "true"} | (job or {}), "alarm": {"command": "true"}},
            }
            self.config = load(None, {}, settings)
        self.set_clock(when)
        self.service = Service(self.config, Clock(self._read_monotonic, self.wall), self)
        await self.service.start()
        self._due = dict.fromkeys([*self.service.parts.timekeepers, *self.service.parts.disposers.values()], 0.0)
        await self.until(when)

    async def stop(self):
        if self.service:
            await self.service.crash()
        self.service = None

    async def until(self, when):
        """Let time pass, to just after `when`."""
        end, in_place = self.instant(when) + 0.1 - self.offset, 0
        while True:
            upcoming = await self._step()
            if upcoming > end:
                self.monotonic = max(self.monotonic, end)
                return
            in_place = in_place + 1 if upcoming < self.monotonic + 0.01 else 0
            assert in_place < 100, "a task spins"
            self.monotonic = max(self.monotonic, upcoming)

    async def _step(self):
        """Returns the monotonic time at which there is more to do."""
        service = self.service
        for part, due in self._due.items():
            if part._wakeup.is_set() or due <= self.monotonic:
                await part._wakeup.wait(0)
                self._due[part] = await part.step() + self.monotonic
        for loop in service.loops:
            wakeup, begun = loop.context.source.hints.wakeup, loop.passes_begun
            if wakeup.is_set() or loop.next_step() <= self.monotonic:
                await wakeup.wait(0)
                await loop.step()
                self.passes += [self.now()] * (loop.passes_begun - begun if loop is service.loop else 0)
        await service.release_if_open()
        while service.claimed and not self.busy:
            await service.run_one()
        wakeups = [part._wakeup for part in self._due] + [loop.context.source.hints.wakeup for loop in service.loops]
        if any(wakeup.is_set() for wakeup in wakeups):
            return 0.0
        return min([math.inf, *self._due.values(), *(loop.next_step() for loop in service.loops)])

    async def deliver(self, when, name, content="whole"):
        await self.until(when)
        self.write(name, content)
        # The kernel has queued its notifications; these turns of the loop read them.
        for _ in range(3):
            await asyncio.sleep(0.001)

    def write(self, name, content="whole"):
        path = self.inbox / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        os.utime(path, (self.wall(),) * 2)

    async def start(self, context):
        """The jobs."""
        self.starts.append(Start(self.now(), dict(context.run), list(context.files)))
        return Result(self.outcome)

    @property
    def ran(self):
        """When `j` started, and with which files."""
        return [
            (each.time, *(file["relative"] for file in each.files)) for each in self.starts if each.run["job"] == "j"
        ]

    @property
    def alarms(self):
        return [each.run["missed"] | {"time": each.time} for each in self.starts if each.run["job"] == "alarm"]

    @property
    def missed(self):
        return [alarm["time"] for alarm in self.alarms]


@pytest.fixture
async def world(tmp_path):
    logs.configure("error", "json")
    made = World(tmp_path)
    yield made
    await made.stop()


# Windows


async def test_every_15_minutes_from_8_to_17_without_notifications(world):
    await world.boot("mon 06:00", windows=[OFFICE | {"every": "15m"}])
    await world.deliver("mon 07:00", "early")
    await world.deliver("mon 10:05", "midday")
    await world.deliver("mon 17:05", "late")
    await world.until("tue 08:01")
    assert world.passes == [*QUARTERS, "tue 08:00:00"]
    assert world.ran == [("mon 08:00:10", "early"), ("mon 10:15:10", "midday"), ("tue 08:00:10", "late")]


async def test_after_a_pass_that_is_longer_than_every_comes_the_adaptive_delay(world, monkeypatch):
    await world.boot("mon 07:00", windows=[OFFICE | {"every": "1m"}])
    loop, durations = world.service.loop, [140, 150]
    scan = loop._scan

    async def slow_scan():
        if durations:
            world.monotonic += durations.pop()
            # The first hears of the ticks that fall into it only afterwards.
            if not durations:
                await world.service.parts.timekeepers[0].step()
        return await scan()

    monkeypatch.setattr(loop, "_scan", slow_scan)
    await world.until("mon 08:13")
    assert world.passes == [f"mon 08:{end}" for end in ("02:30", "07:50", "10:50", "11:00", "12:00", "13:00")]


async def test_time_that_a_pass_spends_on_the_files_that_it_found_does_not_put_off_the_next(world, monkeypatch):
    await world.boot("mon 07:00", poll="1m")
    loop, durations = world.service.loop, [150]
    settle_some = loop.tracker.settle_some

    async def slow_hashing():
        if durations and loop._in_pass:
            world.monotonic += durations.pop()
        await settle_some()

    monkeypatch.setattr(loop.tracker, "settle_some", slow_hashing)
    await world.until("mon 07:05")
    assert world.passes == ["mon 07:00:00", "mon 07:03:30", "mon 07:04:30"]


async def test_with_notifications_there_is_a_pass_at_8_and_files_run_as_they_arrive(world):
    await world.boot("mon 06:00", windows=[OFFICE | {"every": "15m"}], detect="auto", poll="1d")
    await world.deliver("mon 07:00", "early")
    await world.deliver("mon 10:05", "midday")
    await world.deliver("mon 17:05", "late")
    await world.until("tue 08:01")
    assert world.passes == ["mon 08:00:00", "tue 08:00:00"]
    assert [(when[:9], name) for when, name in world.ran] == [
        ("mon 08:00", "early"),
        ("mon 10:05", "midday"),
        ("tue 08:00", "late"),
    ]


async def test_always_keeps_the_schedule_beside_notifications(world):
    await world.boot("mon 06:00", windows=[OFFICE | {"every": "15m", "always": True}], detect="auto")
    await world.deliver("mon 08:05", "a")
    await world.until("mon 09:05")
    assert world.passes == QUARTERS[:5]
    assert [(when[:9], name) for when, name in world.ran] == [("mon 08:05", "a")]


async def test_with_mixed_sources_both_the_schedule_and_notifications_start_runs(world):
    paths = [world.inbox / "notified", world.inbox / "polled"]
    for path in paths:
        path.mkdir()
    await world.boot("mon 06:00", path=list(map(str, paths)), windows=[OFFICE | {"every": "15m"}], detect="auto")
    # `detect` is one setting for all of a trigger's folders.
    world.service.loops[1].context.source._watcher._detect = "poll"
    await world.deliver("mon 08:05", "notified/a")
    await world.deliver("mon 08:05", "polled/b")
    await world.until("mon 09:05")
    assert world.passes == QUARTERS[:5]
    assert [(when[:9], name) for when, name in world.ran] == [("mon 08:05", "a"), ("mon 08:15", "b")]


async def test_there_is_a_pass_at_start_up_at_midnight_and_at_the_opening(world):
    await world.boot("mon 22:10", windows=[{"from": "20:00", "to": "04:00"}], poll="2d")
    await world.until("tue 21:00")
    assert world.passes == ["mon 22:10:00", "tue 00:00:00", "tue 20:00:00"]


async def test_poll_paces_passes_inside_the_window_only(world):
    await world.boot("mon 07:00", windows=[{"from": "08:00", "to": "08:59"}], poll="25m")
    await world.until("mon 12:00")
    assert world.passes == ["mon 08:00:00", "mon 08:25:00", "mon 08:50:00"]


async def test_an_all_day_window_runs_a_file_that_comes_at_23_59_30(world):
    await world.boot("mon 23:58", windows=[{"days": "mon"}], poll=5)
    await world.deliver("mon 23:59:30", "a")
    await world.until("tue 00:10")
    assert world.ran == [("mon 23:59:45", "a")]


async def test_a_file_that_is_settling_at_the_close_runs_once_at_the_next_opening(world):
    await world.boot("mon 17:00", windows=[OFFICE], poll=5)
    await world.deliver("mon 17:00:52", "a")
    await world.until("tue 08:02")
    assert world.ran == [("tue 08:00:00", "a")]


async def test_a_queued_run_waits_for_the_next_window(world):
    world.write("a")
    world.busy = True
    await world.boot("mon 16:59", windows=[OFFICE], poll="1h")
    await world.until("mon 17:02")
    assert world.service.claimed
    world.busy = False
    await world.until("tue 09:00")
    assert world.ran == [("tue 08:00:00", "a")]


async def test_a_run_that_has_begun_is_retried_outside_the_window(world):
    world.write("a")
    world.outcome = "failed"
    await world.boot("mon 17:00", {"retries": 1, "backoff": "5m"}, windows=[OFFICE], poll="1h")
    await world.until("mon 17:10")
    await world.service.run_one()
    assert world.ran == [("mon 17:00:10", "a"), ("mon 17:10:00", "a")]


async def test_a_calendar_alone_closes_its_days_off(world):
    await world.boot("mon 23:00", calendar={"skip": "2021-03-02"}, poll="1h")
    await world.deliver("tue 10:00", "a")
    await world.until("wed 00:30")
    assert world.ran == [("wed 00:00:10", "a")]


UNTIL_SUCCESS = [OFFICE | {"every": "1h", "until_first_success": True}]


async def test_the_first_success_ends_the_passes_of_that_window_also_after_a_restart(world):
    await world.boot("mon 07:00", windows=UNTIL_SUCCESS)
    await world.deliver("mon 08:30", "a")
    await world.deliver("mon 09:30", "b")
    await world.until("mon 12:00")
    await world.boot("mon 12:30")
    await world.until("tue 12:00")
    assert world.passes == ["mon 08:00:00", "mon 09:00:00", "tue 08:00:00"]
    assert world.ran == [("mon 09:00:10", "a"), ("tue 08:00:10", "b")]


async def test_a_failure_is_no_first_success(world):
    world.write("a")
    world.outcome = "failed"
    await world.boot("mon 07:00", windows=UNTIL_SUCCESS)
    await world.until("mon 10:00")
    assert (len(world.ran), len(world.passes)) == (1, 3)


async def test_until_first_success_has_no_effect_with_notifications(world):
    world.write("a")
    await world.boot("mon 08:00", windows=UNTIL_SUCCESS, detect="auto")
    await world.deliver("mon 08:01", "b")
    await world.until("mon 08:06")
    assert [name for _, name in world.ran] == ["a", "b"]
    assert len(world.passes) > 1


async def test_a_success_by_a_clock_that_was_days_ahead_spends_no_later_window(world):
    world.write("a")
    await world.boot("sat 08:00", windows=UNTIL_SUCCESS)
    await world.until("sat 08:01")
    world.write("b")
    await world.boot("mon 07:00")
    await world.until("mon 08:30")
    await world.boot("mon 08:40")
    await world.until("mon 12:00")
    assert world.passes == ["sat 08:00:00", "mon 08:00:00"]


async def test_run_empty_starts_the_job_once_for_each_scheduled_pass_that_finds_nothing(world):
    await world.boot("mon 07:00", windows=[{"from": "08:00", "to": "10:00", "every": "1h", "run_empty": True}])
    await world.deliver("mon 08:30", "a")
    await world.until("mon 12:00")
    assert world.ran == [("mon 08:00:00",), ("mon 09:00:10", "a"), ("mon 10:00:00",)]
    assert world.starts[0].run["event"] == "scheduled"


async def test_run_empty_covers_start_up_and_midnight_but_not_the_passes_of_poll(world):
    await world.boot("mon 22:10", windows=[{"from": "20:00", "to": "04:00", "run_empty": True}], poll="30m")
    await world.until("tue 21:00")
    assert world.ran == [("mon 22:10:00",), ("tue 00:00:00",), ("tue 20:00:00",)]


async def test_empty_runs_do_not_pile_up_behind_a_busy_job(world):
    world.busy = True
    await world.boot("mon 08:00", windows=[OFFICE | {"every": "15m", "run_empty": True}])
    await world.until("mon 12:00")
    assert await world.service.store.runs.open_counts() == {("j", "running"): 2, ("j", "waiting"): 1}


async def test_no_empty_run_is_added_to_one_that_is_held(world):
    await world.boot("mon 07:00", windows=[OFFICE | {"run_empty": True}])
    world.busy = True
    await world.until("mon 17:05")
    await world.service.run_one()
    await world.service.store.timetable.run_empty(world.service.loop.plan)
    assert await world.service.store.runs.open_counts() == {("j", "held"): 1}


async def test_a_control_file_stays_where_it_is_until_the_window_opens(world):
    world.write("go")
    await world.boot("mon 07:00", type="control", working_folder=str(world.home / "work"), windows=[OFFICE])
    await world.until("mon 07:59:59")
    assert (world.inbox / "go").exists()
    await world.until("mon 08:05")
    assert world.ran == [("mon 08:00:10", "go")]
    assert not (world.inbox / "go").exists()


async def test_a_condition_is_checked_inside_its_windows_at_their_pace(world):
    world.write("a")
    window = {"from": "08:00", "to": "09:00", "every": "30m"}
    await world.boot("mon 07:00", **ANY_FILE, repeat="every_check", detect="auto", windows=[window])
    await world.until("mon 12:00")
    assert [each.time for each in world.starts] == ["mon 08:00:00", "mon 08:30:00", "mon 09:00:00"]


# Cron and `at`


async def test_cron_makes_passes_at_its_ticks_only_and_guard_windows_run_out_between_them(world):
    world.write("a")
    await world.boot("mon 07:10", cron="0 * * * *", settle="5m", detect="auto")
    await world.deliver("mon 08:20", "b")
    await world.until("mon 09:30")
    assert world.passes == ["mon 08:00:00", "mon 09:00:00"]
    assert world.ran == [("mon 08:05:00", "a"), ("mon 09:05:00", "b")]


async def test_ticks_missed_during_downtime_become_one_pass(world):
    await world.boot("mon 07:10", cron="0 * * * *")
    await world.boot("mon 12:20")
    await world.boot("mon 12:40")
    await world.until("mon 13:30")
    assert world.passes == ["mon 12:20:00", "mon 13:00:00"]


async def test_a_missed_tick_stays_owed_until_a_window_opens(world):
    await world.boot("mon 07:10", cron="0 12 * * *", windows=[OFFICE])
    await world.boot("mon 20:00")
    await world.until("wed 11:00")
    assert world.passes == ["tue 08:00:00", "tue 12:00:00"]


async def test_a_restart_inside_a_guard_window_makes_the_tick_again(world):
    world.write("a")
    await world.boot("mon 07:10", cron="0 8 * * *", settle="5m")
    await world.until("mon 08:02")
    await world.boot("mon 08:03")
    await world.until("mon 09:00")
    assert world.ran == [("mon 08:08:00", "a")]


async def test_a_failed_pass_is_retried_until_it_completes(world):
    world.write("a")
    await world.boot("mon 07:10", cron="0 8 * * *")
    away = world.inbox.rename(world.home / "away")
    await world.until("mon 08:05")
    away.rename(world.inbox)
    await world.until("mon 12:00")
    assert [(when[:9], name) for when, name in world.ran] == [("mon 08:05", "a")]
    assert world.passes[-1] < "mon 08:06"


@pytest.mark.parametrize(("if_late", "checks"), [("now", ["mon 07:00:00"]), ("next", [])])
async def test_if_late_decides_on_the_check_of_a_day_that_began_late(world, if_late, checks):
    await world.boot("mon 07:00", **ANY_FILE, at="06:30", if_late=if_late)
    await world.boot("mon 08:00")
    await world.until("tue 08:00")
    assert world.passes == [*checks, "tue 06:30:00"]


async def test_if_late_now_does_not_make_up_for_an_earlier_day(world):
    await world.boot("mon 05:00", **ANY_FILE, at="06:30", if_late="now")
    await world.boot("wed 05:00")
    await world.until("wed 08:00")
    assert world.passes == ["wed 06:30:00"]


@pytest.mark.parametrize("times", [{"at": "08:00"}, {"cron": "* 8 * * *"}, {"windows": [OFFICE | {"every": "1m"}]}])
async def test_a_scheduled_check_watches_sizes_for_stable_for_whatever_ticks_come_meanwhile(world, times):
    world.write("a")
    await world.boot("mon 07:59", **ANY_FILE | {"check": "file_size"}, stable_for="5m", **times)
    await world.until("mon 08:20")
    assert [each.time[:9] for each in world.starts] == ["mon 08:05"]


# A wall clock that jumps


@pytest.mark.parametrize(("set_to", "runs_at"), [("mon 14:00", "mon 14:04:00"), ("mon 09:00", "mon 09:04:00")])
async def test_a_jump_disturbs_no_guard_window(world, set_to, runs_at):
    world.write("a")
    await world.boot("mon 10:00", windows=[OFFICE], settle="5m", poll="1h")
    await world.until("mon 10:01")
    world.set_clock(set_to)
    world.offset += 0.2
    await world.until("mon 15:00")
    assert world.ran == [(runs_at, "a")]


async def test_the_ticks_that_a_jump_forward_skips_become_one_pass(world):
    await world.boot("mon 07:10", cron="0 * * * *")
    world.set_clock("mon 12:20")
    await world.until("mon 13:30")
    assert len(world.passes) == 2
    assert world.passes[0] <= "mon 12:21:00"


async def test_a_jump_back_repeats_no_tick_and_no_deadline(world):
    await world.boot("mon 08:10", cron="30 * * * *", expect=BY_NINE)
    await world.until("mon 09:10")
    world.set_clock("mon 08:10")
    await world.until("mon 09:40")
    assert world.passes == ["mon 08:30:00", "mon 09:00:00", "mon 09:30:00"]
    assert world.missed == ["mon 09:00:00"]


async def test_a_clock_that_was_days_ahead_holds_up_no_tick_and_no_deadline(world):
    await world.boot("sat 08:10", cron="30 * * * *", expect=BY_NINE)
    world.set_clock("mon 08:10")
    await world.until("mon 09:10")
    assert (world.passes[0], world.missed) == ("mon 08:30:00", ["mon 09:00:00"])


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("wait", ["backoff", "max_wait"])
async def test_a_jump_back_does_not_stretch_a_runs_wait(world, wait, restarts):
    world.outcome = "failed"
    world.write("a")
    batch = {"max_wait": "1h"} if wait == "max_wait" else None
    await world.boot("sat 08:00", {"retries": int(not batch), "backoff": "1h"}, batch=batch)
    await world.until("sat 08:01")
    await world.service.run_one()
    before = len(world.starts)

    await world.boot("sat 08:02")
    await world.service.run_one()
    assert len(world.starts) == before
    await world.boot("mon 08:00") if restarts else world.set_clock("mon 08:00")
    await world.service.run_one()
    assert len(world.starts) == before + 1


async def test_a_jump_back_does_not_put_off_a_disposal_that_failed(world):
    target = world.home / "done"
    target.write_text("in the way")
    world.write("a")
    await world.boot("sat 08:00", on_success={"move": str(target)})
    await world.until("sat 08:01")
    world.set_clock("mon 08:00")
    target.unlink()
    await world.until("mon 08:01")
    assert (target / "a").exists()


# Deadlines


async def test_too_few_files_make_one_missed_run_and_start_on_missed(world):
    await world.boot("mon 08:00", expect=BY_NINE | {"files": 2}, poll="25m")
    await world.deliver("mon 08:10", "a")
    await world.until("mon 12:00")
    (alarm,) = world.alarms
    assert alarm == {
        "time": "mon 09:00:00",
        "deadline": "2021-03-01T09:00:00+00:00",
        "deadlines": ["2021-03-01T09:00:00+00:00"],
        "expected": 2,
        "found": 1,
        "unreachable": False,
        "reason": "1 of 2 expected files had come by 2021-03-01T09:00:00+00:00",
    }


async def test_a_file_that_the_last_pass_finds_counts_while_it_settles_and_only_for_that_deadline(world):
    await world.boot("mon 08:00", expect=BY_NINE, poll="2d")
    await world.deliver("mon 08:59:58", "a")
    await world.until("tue 10:00")
    assert world.ran == [("mon 09:00:10", "a")]
    assert world.missed == ["tue 09:00:00"]


async def test_a_count_whose_files_are_settling_at_the_deadline_is_in_time_once(world):
    await world.boot("mon 08:00", **ANY_FILE | {"poll": "2d", "settle": 10}, expect=BY_NINE)
    await world.deliver("mon 08:59:59", "a")
    await world.until("tue 10:00")
    assert (world.ran, world.missed) == ([("mon 09:00:10", "a")], ["tue 09:00:00"])


async def test_a_daily_count_waits_for_the_files_that_it_sees_for_the_first_time(world):
    world.write("a")
    await world.boot("mon 06:00", **ANY_FILE | {"settle": 10}, at="06:30", repeat="every_check")
    await world.deliver("tue 06:29:59", "b")
    await world.until("tue 07:00")
    assert world.ran == [("mon 06:30:10", "a"), ("tue 06:30:10", "a", "b")]


async def test_a_condition_that_the_last_check_finds_true_is_in_time(world):
    await world.boot("mon 08:00", **ANY_FILE | {"poll": "2d"}, expect=BY_NINE)
    await world.deliver("mon 08:30", "a")
    await world.until("tue 10:00")
    assert [when for when, *_ in world.ran] == ["mon 09:00:00"]
    assert world.missed == ["tue 09:00:00"]


async def test_a_late_file_still_runs_and_hides_no_miss_of_the_next_deadline_also_after_a_restart(world):
    await world.boot("mon 08:00", expect=BY_NINE, poll="1h")
    await world.deliver("mon 09:30", "a")
    await world.until("mon 12:00")
    await world.boot("mon 13:00")
    await world.until("tue 10:00")
    assert [name for _, name in world.ran] == ["a"]
    assert world.missed == ["mon 09:00:00", "tue 09:00:00"]
    assert "1 came late for the deadline before" in world.alarms[1]["reason"]


@pytest.mark.parametrize(
    ("keys", "deliveries", "missed"),
    [
        ({"expect": BY_NINE}, ["mon 22:00", "wed 08:00"], ["mon"]),
        ({"expect": BY_NINE}, ["mon 10:00", "mon 11:00", "wed 08:00"], ["mon"]),
        ({"expect": BY_NINE}, ["mon 17:00", "tue 17:00"], ["mon", "tue"]),
        ({"expect": {"on_missed": "alarm"}, "windows": [{"from": "01:00", "to": "23:00"}]}, ["tue 02:00"], ["mon"]),
    ],
    ids=["nearer to the next", "one more than was lacking", "always very early", "in the next window"],
)
async def test_a_miss_makes_no_chain_of_false_alarms(world, keys, deliveries, missed):
    await world.boot("mon 08:00", poll="1h", **keys)
    for when in deliveries:
        await world.deliver(when, when.replace(":", ""))
    await world.until("wed 10:00")
    assert [time[:3] for time in world.missed] == missed


async def test_a_file_that_waits_for_a_window_counts_once_also_across_a_restart(world):
    world.make_present("mon 08:30")
    by, opens, closes = map(world.time_of_day, ("mon 09:00", "mon 12:00", "mon 12:30"))
    await world.boot("mon 08:00", expect=BY_NINE | {"by": by}, windows=[{"from": opens, "to": closes}], poll="1h")
    await world.deliver("mon 08:30", "a")
    await world.until("mon 10:00")
    assert (world.ran, world.missed) == ([], [])
    await world.boot("mon 11:00")
    await world.until("tue 10:00")
    assert (world.ran, world.missed) == ([("mon 12:00:10", "a")], ["tue 09:00:00"])


async def test_each_days_version_counts_while_the_windows_stay_closed(world):
    await world.boot("mon 08:00", expect=BY_NINE, windows=[{"days": "thu"}], poll="1h")
    await world.deliver("mon 08:30", "a", "Monday's")
    await world.deliver("tue 08:30", "a", "that of Tuesday")
    await world.until("thu 01:00")
    assert world.missed == ["wed 09:00:00"]
    assert world.ran == [("thu 00:00:00", "a")]


async def test_an_upload_that_goes_on_past_the_deadline_counts_for_that_deadline_only(world):
    await world.boot("mon 08:00", expect=BY_NINE, windows=[{"days": "thu"}], poll="1h")
    await world.deliver("mon 08:59:59", "a", "half")
    await world.deliver("mon 09:00:05", "a", "half and the rest")
    await world.until("tue 10:00")
    assert world.missed == ["tue 09:00:00"]


async def test_two_versions_of_a_file_count_once_in_a_period_and_a_third_in_the_next(world):
    await world.boot("mon 07:00", expect=BY_NINE | {"files": 2}, poll="20m")
    for when, content in (("mon 07:10", "1"), ("mon 08:10", "22"), ("tue 08:10", "333")):
        await world.deliver(when, "a", content)
    await world.until("tue 10:00")
    assert [alarm["found"] for alarm in world.alarms] == [1, 1]


@pytest.mark.parametrize("keys", [{"min_size": 100}, {"requires": "{{ file.name }}.done"}])
async def test_a_file_that_is_not_complete_does_not_count(world, keys):
    world.write("a")
    await world.boot("mon 08:58", expect=BY_NINE, poll="1h", **keys)
    await world.until("mon 09:01")
    assert world.missed == ["mon 09:00:00"]


async def test_a_whole_set_that_is_settling_counts_as_one(world):
    await world.boot("mon 08:58", expect=BY_NINE | {"files": 2}, poll="1h", requires="{{ file.name }}.done")
    world.write("a")
    world.write("a.done")
    await world.until("mon 09:01")
    assert [alarm["found"] for alarm in world.alarms] == [1]


async def test_files_are_counted_over_all_paths(world):
    world.write("x/a")
    world.write("y/a")
    paths = [str(world.inbox / name) for name in "xy"]
    await world.boot("mon 08:00", path=paths, expect=BY_NINE | {"files": 3}, poll="1h")
    await world.until("mon 09:01")
    assert [alarm["found"] for alarm in world.alarms] == [2]


async def test_without_by_the_deadline_is_the_close_and_on_missed_starts_outside_the_window(world):
    await world.boot("mon 16:00", expect={"on_missed": "alarm"}, windows=[OFFICE], poll="2d")
    await world.deliver("tue 17:00:59", "a")
    await world.until("wed 18:00")
    assert world.missed == ["mon 17:01:00", "wed 17:01:00"]
    assert world.ran == [("wed 08:00:00", "a")]


async def test_an_unreachable_source_is_named_in_the_report(world):
    await world.boot("mon 08:58", expect=BY_NINE, poll="1h")
    world.inbox.rmdir()
    await world.until("mon 09:01")
    (alarm,) = world.alarms
    assert alarm["unreachable"]
    assert f"{world.inbox} is unreachable" in alarm["reason"]


async def test_on_missed_is_not_set_aside_with_the_runs_of_an_unreachable_source(world):
    for name in "abc":
        world.write(name)
    world.busy = True
    await world.boot("mon 08:58", expect={"by": "09:00", "files": 4, "on_missed": "j"}, poll="1h")
    await world.until("mon 09:01")
    world.inbox.rename(world.home / "away")
    await world.service.store.runs.hold_source(world.service.claimed.pop(0), "unreachable")
    world.busy = False
    await world.until("mon 09:02")
    assert [each.run["event"] for each in world.starts] == ["missed"]


async def test_deadlines_during_downtime_are_reported_at_the_next_start_once(world):
    await world.boot("mon 08:00", expect=BY_NINE, poll="1h")
    await world.boot("wed 12:00")
    await world.boot("wed 13:00")
    (alarm,) = world.alarms
    assert [deadline[:10] for deadline in alarm["deadlines"]] == ["2021-03-01", "2021-03-02", "2021-03-03"]
    assert "the service was down" in alarm["reason"]


@pytest.mark.parametrize(("came", "missed"), [("mon 08:00", 0), ("mon 10:00", 1)])
async def test_after_downtime_a_files_ctime_tells_whether_it_came_in_time(world, came, missed):
    world.make_present(came)
    await world.boot("mon 05:00", expect=BY_NINE | {"by": world.time_of_day("mon 09:00")}, poll="1h")
    await world.stop()
    world.write("a")
    await world.boot("mon 13:00")
    await world.until("mon 13:01")
    assert (len(world.alarms), len(world.ran)) == (missed, 1)


async def test_a_new_trigger_reports_no_deadline_from_before_its_first_start(world):
    await world.boot("mon 10:00", expect=BY_NINE | {"days": "mon,wed"}, poll="6h")
    await world.until("thu 10:00")
    assert world.missed == ["wed 09:00:00"]


async def test_the_days_on_which_expect_was_not_in_the_config_are_not_judged(world):
    await world.boot("mon 08:00", expect=BY_NINE, poll="1h")
    await world.boot("mon 08:30", poll="1h")
    await world.boot("thu 08:00", expect=BY_NINE, poll="1h")
    await world.until("thu 10:00")
    assert world.missed == ["thu 09:00:00"]


@pytest.mark.parametrize("keys", [{}, ANY_FILE])
@pytest.mark.parametrize(("came", "missed"), [("mon 08:00", ["tue 09:00:00"]), ("mon 10:00", [])])
async def test_a_file_from_before_expect_was_added_counts_for_its_own_period(world, keys, came, missed):
    await world.boot("mon 07:00", **keys | {"poll": "10m"})
    await world.deliver(came, "a")
    await world.until("mon 11:00")
    await world.boot("mon 12:00", expect=BY_NINE, **keys | {"poll": "1h"})
    await world.until("tue 10:00")
    assert world.missed == missed


async def test_a_deadline_is_judged_when_the_scratch_file_works_again(world, monkeypatch):
    def fail(*_):
        raise StateError("the disk is full")

    await world.boot("mon 08:58", expect=BY_NINE, poll="1h")
    with monkeypatch.context() as patch:
        patch.setattr(world.service.loop.tracker.settling, "after", fail)
        await world.until("mon 09:01")
    await world.until("mon 09:05")
    assert [when[:9] for when in world.missed] == ["mon 09:01"]


# The change of day

EVENTS = ["created", "modified", "deleted"]


@pytest.fixture(params=["pattern", "path"])
def dated(request, world):
    """A trigger's keys, and the name of a day's file."""
    if request.param == "pattern":
        return {"patterns": f"a_{TODAY}", "events": EVENTS}, "a_{:02}".format
    return {"path": f"{world.inbox}/{TODAY}", "events": EVENTS}, "{:02}/a".format


def events(world):
    return [(file["event"], os.path.relpath(file["path"], world.inbox)) for each in world.starts for file in each.files]


@pytest.mark.parametrize("detect", ["poll", "auto"])
async def test_the_change_of_day_makes_no_deletion_and_takes_the_new_days_file(world, dated, detect):
    keys, name = dated
    world.write(name(1))
    world.write(name(2))
    await world.boot("mon 23:50", **keys, detect=detect, poll="5m")
    await world.until("mon 23:59:59")
    assert events(world) == [("created", name(1))]
    await world.until("tue 00:10")
    (world.inbox / name(1)).unlink()
    await world.until("tue 00:20")
    assert events(world) == [("created", name(1)), ("created", name(2))]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_file_that_is_settling_at_midnight_runs(world, dated, restart):
    keys, name = dated
    await world.boot("mon 23:50", **keys, settle="10m", poll="1m")
    await world.deliver("mon 23:59:59", name(1))
    await world.until("tue 00:05")
    if restart:
        await world.boot("tue 00:06")
    await world.until("tue 00:30")
    assert events(world) == [("created", name(1))]


async def test_the_days_of_an_outage_are_caught_up_with_and_then_let_go_of(world, dated):
    keys, name = dated
    await world.boot("mon 12:00", **keys, poll="5m")
    for day in (1, 3, 5):
        world.write(name(day))
    await world.boot("thu 12:00")
    await world.deliver("thu 12:20", name(2))
    await world.until("thu 12:40")
    await world.boot("thu 13:00")
    await world.until("thu 13:10")
    assert sorted(events(world)) == [("created", name(1)), ("created", name(3))]


@pytest.mark.parametrize("times", [{"windows": [OFFICE], "poll": "1h"}, {"cron": "0 8 * * *"}])
async def test_a_file_that_comes_after_the_days_last_pass_runs_on_the_next_day(world, dated, times):
    keys, name = dated
    await world.boot("mon 07:00", **keys, **times)
    await world.deliver("mon 20:00", name(1))
    await world.until("tue 09:00")
    assert events(world) == [("created", name(1))]


async def test_a_queued_run_whose_file_changes_after_midnight_runs_the_new_version(world, dated):
    keys, name = dated
    world.write(name(1))
    world.busy = True
    await world.boot("mon 23:50", **keys, poll="5m")
    await world.deliver("tue 00:20", name(1), "another version")
    world.busy = False
    world.write(name(1), "a third version, which differs")
    await world.until("tue 00:40")
    assert [file["size"] for each in world.starts for file in each.files][-1] == 30


async def test_relative_paths_and_moves_start_below_the_dated_folder(world):
    world.write("01/a")
    done = world.home / "done"
    await world.boot("mon 12:00", path=f"{world.inbox}/{TODAY}", on_success={"move": str(done)})
    await world.until("mon 12:01")
    assert world.ran == [("mon 12:00:10", "a")]
    assert [path.name for path in done.iterdir()] == ["a"]


async def test_the_day_changes_in_the_triggers_zone(world):
    world.write("a_02")
    await world.boot("mon 22:00", patterns=f"a_{TODAY}", timezone="Europe/Berlin", poll="1d")
    await world.until("mon 23:30")
    assert world.ran == [("mon 23:00:10", "a_02")]


async def test_a_condition_measures_the_present_date_only(world):
    world.write("a_01")
    await world.boot("mon 12:00", **ANY_FILE | {"when": "== 0", "poll": "5h"}, patterns=f"a_{TODAY}")
    await world.until("tue 01:00")
    assert [each.time for each in world.starts] == ["tue 00:00:00"]
