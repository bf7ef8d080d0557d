"""`filecue watch`: one trigger and one job, from options."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import click

from filecue.cli.client import WATCH_FILE, Client
from filecue.cli.common import refusals
from filecue.rules import states
from filecue.system import presence

_NAME = "watch"
_TRIGGER, _JOB = f"triggers.{_NAME}", f"jobs.{_NAME}"


class _Option(NamedTuple):
    key: str
    flags: str
    # None for a switch.
    value: str | None
    help: str
    multiple: bool = False


_OPTIONS = [
    _Option(f"{_TRIGGER}.patterns", "--pattern --patterns -p", "GLOB", "Only these files; repeatable.", True),
    _Option(f"{_TRIGGER}.exclude", "--exclude -x", "GLOB", "Not these files or folders; repeatable.", True),
    _Option(f"{_TRIGGER}.case_sensitive", "--case-sensitive", None, "Match globs exactly."),
    _Option(f"{_TRIGGER}.recursive", "--recursive -r", None, "Subfolders too."),
    _Option(f"{_TRIGGER}.max_depth", "--max-depth", "N", "At most this many levels of subfolders."),
    _Option(f"{_TRIGGER}.events", "--event --events -e", "EVENT", "created, modified or deleted; repeatable.", True),
    _Option(f"{_TRIGGER}.settle", "--settle", "TIME", "How long a file must be still. Default: 10s."),
    _Option(f"{_TRIGGER}.existing", "--existing", "process|ignore", "Files that are there at the first start."),
    _Option(f"{_TRIGGER}.compare", "--compare", "content|metadata", "What counts as a change."),
    _Option(f"{_TRIGGER}.order", "--order", "oldest|newest|name", "Which file goes first."),
    _Option(f"{_TRIGGER}.min_size", "--min-size", "SIZE", "Smaller files wait."),
    _Option(f"{_TRIGGER}.max_age", "--max-age", "TIME", "Older files are passed over."),
    _Option(f"{_TRIGGER}.batch", "--batch", None, "One run for the files that arrive together."),
    _Option(f"{_TRIGGER}.detect", "--detect", "auto|probe|poll", "How changes are noticed between passes."),
    _Option(f"{_TRIGGER}.poll", "--poll", "TIME", "The least delay between full passes."),
    _Option(f"{_TRIGGER}.on_success", "--on-success", "WHAT", "keep, delete, timestamp or move:FOLDER."),
    _Option(f"{_TRIGGER}.on_failure", "--on-failure", "WHAT", "The same, after a failure."),
    _Option(f"{_JOB}.concurrency", "--concurrency -j", "N", "Runs at a time. Default: 1."),
    _Option(f"{_JOB}.timeout", "--timeout", "TIME", "End a command that runs longer."),
    _Option(f"{_JOB}.retries", "--retries", "N", "More attempts after a failure. Default: 0."),
    _Option(f"{_JOB}.backoff", "--backoff", "TIME", "The first wait between attempts. Default: 5s."),
    _Option(f"{_JOB}.on_interrupt", "--on-interrupt", "rerun|fail", "A run that a crash cut off."),
    _Option("state", "--state", "FILE", "The SQLite file. Default: one for each DIR and COMMAND."),
    _Option("listen", "--listen", "ADDRESS", "Serve the dashboard, probes and metrics. Default: don't."),
]


def _options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        name = option.key.rpartition(".")[2]
        declare = click.option(
            *option.flags.split(),
            name,
            metavar=option.value,
            help=option.help,
            multiple=option.multiple,
            is_flag=option.value is None,
        )
        command = declare(command)
    return command


def _default_state(folder: str, command: tuple[str, ...]) -> str:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    digest = hashlib.sha256(os.fsencode("\0".join((folder, *command)))).hexdigest()
    return os.path.join(home, "filecue", f"watch-{digest[:16]}.db")


def _leave_settings(state: str, overrides: dict[str, Any]) -> None:
    """For `filecue status --state` and the like, which have no config file to read."""
    from filecue.system.mounts import mount_of

    folder = presence.work_folder(state)
    # The start of the service says better what is wrong with the state's place.
    with suppress(OSError):
        if presence.find(folder) is None and not os.path.isdir(state) and not mount_of(folder).network:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            with open(f"{folder}/{WATCH_FILE}", "w", opener=presence.private) as file:
                json.dump({"base": os.getcwd(), "settings": overrides}, file)


class _Watch(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Without the `--`, the `-r` of `watch in rm -r` would be taken for ours."""
        given = tuple(args)
        if "--" in given:
            return super().parse_args(ctx, args)
        way_out = "put -- before the command, and filecue's own options before that"
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(f"{error.format_message()} If it is the command's, {way_out}.", ctx) from None
        command = ctx.params.get("command") or ()
        if command and given[-len(command) :] != command:
            raise click.UsageError(f"An option follows the command's name; {way_out}.", ctx)
        return rest


@click.command(cls=_Watch)
@click.argument("folder", metavar="DIR")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@_options
@click.option("--once", is_flag=True, help="Make one pass, finish its runs and exit.")
@click.option("--accept", is_flag=True, help="Take a swapped folder or a lost mount as real.")
def watch(folder: str, command: tuple[str, ...], once: bool, accept: bool, **given: Any) -> None:
    """Run COMMAND for each file that arrives or changes in DIR.

    The file is in the variable $FileName, and '{{ file.path }}' in an argument stands for it. What has
    been done is remembered, so a restart repeats nothing and catches up on what it missed.

    \b
    Options go before the --. Quote globs and placeholders, so that the shell leaves them alone:
    filecue watch inbox -p '*.csv' --on-success move:done -- wc -l '{{ file.path }}'
    """
    from filecue.config.fields import undated
    from filecue.config.load import load
    from filecue.config.models import Settings
    from filecue.config.problems import ConfigError

    folder = os.path.abspath(folder)
    shared = Settings.model_fields.keys() - {"triggers", "jobs", "smtp"}
    environ = {name: os.environ[name] for key in shared if (name := f"FILECUE_{key.upper()}") in os.environ}
    trigger = {"path": [undated(folder)], "job": _NAME}
    tables: dict[str, dict[str, Any]] = {"": {}, _TRIGGER: trigger, _JOB: {"command": command}}
    if "FILECUE_STATE" not in environ:
        tables[""]["state"] = _default_state(folder, command)
    given["events"] = [event for events in given["events"] for event in events.split(",")]
    for option in _OPTIONS:
        table, _, key = option.key.rpartition(".")
        value = given[key]
        if key in ("on_success", "on_failure") and value not in (None, "keep", "delete", "timestamp"):
            if not value.startswith("move:"):
                raise click.BadParameter("must be keep, delete, timestamp or move:FOLDER", param_hint=option.flags)
            value = {"move": value.removeprefix("move:")}
        if value:
            tables[table][key] = value

    names = {option.key: option.flags.split()[0] for option in _OPTIONS}
    with refusals(rename=names | {f"{_TRIGGER}.path": "DIR", f"{_JOB}.command": "COMMAND"}):
        if "{{" in command:
            raise ConfigError(["COMMAND: the shell has split a placeholder; quote it, like '{{ file.path }}'"])
        if len(command) == 1 and " " in command[0] and not os.path.exists(command[0]):
            raise ConfigError(["COMMAND: it is one quoted word, and no shell will split it; drop the outer quotes"])
        if states.is_url(tables[""].get("state") or environ["FILECUE_STATE"]):
            raise ConfigError(["--state: `filecue watch` needs a SQLite file; for PostgreSQL, use `filecue run`"])
        if not os.path.isdir(folder):
            raise ConfigError([f"DIR: {folder} is no folder; name one that exists, and choose files with --pattern"])
        overrides = tables[""] | {"triggers": {_NAME: tables[_TRIGGER]}, "jobs": {_NAME: tables[_JOB]}}
        settings = load(None, environ, overrides)
        _leave_settings(settings.state, overrides | {"state": settings.state, "instance": settings.instance})
        # A first start has nothing to accept.
        if accept and os.path.exists(settings.state):
            Client(None, settings.state, None, as_json=False).call("POST", "/triggers/{name}/accept", _NAME)
        from filecue.cli.serving import serve

        serve(settings, once=once, listen="listen" in settings.model_fields_set and not once)
