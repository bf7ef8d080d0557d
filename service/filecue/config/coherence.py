"""Checks that span the keys of one trigger. Each problem starts with its key."""

import math
import re
from collections.abc import Iterator
from itertools import permutations

from filecue.config.trigger_keys import KEYS_OF_TYPE
from filecue.config.triggers import Trigger
from filecue.rules import dated, names, places
from filecue.rules.conditions import OF_EACH_FILE
from filecue.rules.dated import SOME_DAY
from filecue.rules.schedules import Situation
from filecue.rules.selection import Selection

_REQUIRED = {
    "control": {"working_folder": "name the folder to which the control file is moved before its job starts"},
    "condition": {
        "check": "choose file_size, file_count, used_space, free_space or file_age",
        "when": 'write it like ">= 3", "< 10GiB", "< 5%" or "> 2h"',
    },
}


def incoherences(trigger: Trigger) -> Iterator[str]:
    if misfits := list(_misfits(trigger)):
        yield from misfits
        return
    if len(set(trigger.job)) < len(trigger.job):
        yield "job: names a job twice; each job runs once for a file"
    yield from _reach(trigger)
    yield from _feedback(trigger)
    yield from _times(trigger)
    yield from _remote(trigger)
    yield from _condition(trigger) if trigger.type == "condition" else _sets(trigger)


def _misfits(trigger: Trigger) -> Iterator[str]:
    for key in sorted(trigger.model_fields_set - KEYS_OF_TYPE[trigger.type]):
        if owners := [f'"{kind}"' for kind, keys in KEYS_OF_TYPE.items() if key in keys]:
            yield f'{key}: a "{trigger.type}" trigger doesn\'t take it; it is for type = {" or ".join(owners)}'
    for key, way_out in _REQUIRED.get(trigger.type, {}).items():
        if getattr(trigger, key) in (None, False):
            yield f"{key}: missing; {way_out}"


def _reach(trigger: Trigger) -> Iterator[str]:
    if not trigger.recursive:
        if trigger.max_depth:
            yield "max_depth: has no effect without recursive = true"
        for key, globs, depth in (
            ("patterns", trigger.spec.patterns, trigger.spec.depth),
            ("requires", trigger.companions, 0),
        ):
            if any(each.removeprefix("./").removeprefix("**/").count("/") > (depth or 0) for each in globs):
                yield f'{key}: a glob with "/" looks into subfolders of path; set recursive = true, or drop the folder'
    selection = Selection(trigger.spec)
    for outer, inner in permutations(trigger.path, 2):
        below = names.relative_to(inner, outer)
        if below is not None and selection.enters(below):
            yield f"path: {inner} is already watched as part of {outer}; list it once"


def _feedback(trigger: Trigger) -> Iterator[str]:
    targets = {key: each.resolve(each.target) for key, each in trigger.disposals.items() if each.move}
    for key, target in targets.items():
        if target == trigger.working_folder:
            yield f'{key}: the files are in working_folder already; choose another folder, "keep" or "timestamp"'
    if trigger.working_folder:
        targets["working_folder"] = trigger.working_folder
    selection = Selection(trigger.spec)
    for key, target in targets.items():
        inside = [below for path in trigger.path if (below := names.relative_to(target, path))]
        if target in trigger.path:
            way_out = "" if key == "working_folder" else ', or "timestamp"'
            yield f"{key}: moves files into the trigger's own path; choose another folder{way_out}"
        elif trigger.type == "control" and any(map(selection.enters, inside)):
            yield f"{key}: moves files into a subfolder that the trigger watches; choose another, or add it to exclude"


def _remote(trigger: Trigger) -> Iterator[str]:
    urls, schemes = trigger.urls, {url.scheme for url in trigger.urls}
    for key in ("sftp", "s3"):
        if getattr(trigger, key) and key not in schemes:
            yield f"{key}: has no effect, as no path starts with {key}://"
    if trigger.download_to and not urls:
        yield "download_to: is for sftp:// and s3:// paths; for a local one, there is working_folder"
    if trigger.download_limit and not trigger.download_to:
        yield "download_limit: has no effect without download_to"
    if trigger.detect == "probe" and len(urls) == len(trigger.path):
        yield "detect: a remote source can only be polled; set poll"
    if any(not places.url(dated.root_of(path)) for path in trigger.path if places.url(path)):
        yield "path: its server or bucket can't hold a placeholder"
    folders = {key: each.move for key, each in trigger.disposals.items()} | {"working_folder": trigger.working_folder}
    for key, folder in folders.items():
        origins = {url.origin if (url := places.url(each)) else "" for each in (*trigger.path, folder or "")}
        if folder and len(origins) > 1:
            yield f"{key}: files can be moved only within one server, bucket or machine; download_to copies them"
    if "s3" not in schemes:
        return
    if trigger.type == "condition" and (trigger.check == "free_space" or trigger.condition.when.unit == "percent"):
        yield "check: a bucket has no size; check used_space against a number of bytes"
    if trigger.unit == "folder" and (trigger.working_folder or any(each.kind for each in trigger.disposals.values())):
        yield "unit: a folder in a bucket can't be moved or deleted in one step; keep it, or let the job do that"


def _times(trigger: Trigger) -> Iterator[str]:
    given = trigger.model_fields_set
    paces = [key for key in ("cron", "at", "poll") if getattr(trigger, key) is not None]
    if paces[1:]:
        yield f"{paces[1]}: {paces[0]} already says when passes happen; keep one of the two"
    if trigger.schedule.cron and trigger.first_check == "after_interval":
        yield f"first_check: {paces[0]} already says when the first check is; keep one of the two"
    if "if_late" in given and trigger.at is None:
        yield "if_late: has no effect without at"
    for number, window in enumerate(trigger.windows):
        if window.every and trigger.schedule.cron:
            yield f"windows[{number}].every: {paces[0]} already says when passes happen; keep one of the two"
        if window.always and not (window.every or window.until_first_success):
            yield f"windows[{number}].always: has no effect without every or until_first_success"
        if window.run_empty and trigger.type == "condition":
            yield f"windows[{number}].run_empty: a condition's job starts only when it holds; remove it"
    for key, calendar in trigger.calendars.items():
        for day in sorted(set(calendar.skip) & set(calendar.add)):
            yield f"{key}: {day} is in both skip and add; keep one"
    if trigger.expect and trigger.expect.by is None and not trigger.windows:
        yield 'expect.by: missing; give the deadline, like "09:00", or windows, whose closing is then the deadline'
    if trigger.expect and set(trigger.events) == {"deleted"}:
        yield "expect: counts files that come, and this trigger only takes deletions"
    schedule, situation = trigger.schedule, Situation(notified=False)
    if schedule.cron and schedule.windows and schedule.cron.after(SOME_DAY, schedule.zone) < SOME_DAY + 400 * 86400:
        is_plain = not any(calendar.add for calendar in trigger.calendars.values())
        if is_plain and schedule.pass_after(SOME_DAY, situation) == math.inf:
            yield f"{paces[0]}: none of its times lies inside a window"


def _sets(trigger: Trigger) -> Iterator[str]:
    if trigger.incomplete_after and not trigger.companions:
        yield "incomplete_after: has no effect without requires or checksum"
    if (
        trigger.companions
        and "patterns" not in trigger.model_fields_set
        and not Selection(trigger.spec).is_lead("x.dat")
    ):
        yield 'patterns: missing; every name could be a companion, so say which are the files, like ["*.csv"]'
    if trigger.unit == "folder":
        if "patterns" not in trigger.model_fields_set:
            yield 'patterns: missing; name the marker that completes a folder, like ["RTAComplete.txt"]'
        if "deleted" in trigger.events:
            yield 'events: with unit = "folder" there is no "deleted"; watch for that with a second trigger'
        if trigger.recursive and trigger.max_depth == 0:
            yield "max_depth: a marker lies in a subfolder, which 0 leaves out"


def _condition(trigger: Trigger) -> Iterator[str]:
    if trigger.match == "all" and trigger.check not in OF_EACH_FILE:
        yield f"match: {trigger.check} is one figure for the whole source; match is for file_size and file_age"
    if trigger.check == "free_space":
        if re.fullmatch(r"[<>=!\s]+[\d.]+\s*", trigger.when or "") and 0 < trigger.condition.when.amount <= 100:
            yield 'when: a plain number is bytes; give its unit, like "< 5%" or "< 5GiB"'
        for key in ("changed", "stable_for"):
            if getattr(trigger, key):
                yield f"{key}: free_space looks at no files; remove it, or check used_space"
