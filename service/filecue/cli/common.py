"""What the commands share: finding the config, refusing a bad one, and running the service."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from filecue.app.reloading import Origin
    from filecue.config.models import Settings

config_option = click.option(
    "--config",
    "-c",
    metavar="FILE",
    envvar="FILECUE_CONFIG",
    help="The TOML file. Default: $FILECUE_CONFIG, or FILECUE_ variables alone.",
)


@contextmanager
def refusals(*, as_json: bool = False, rename: dict[str, str] | None = None) -> Iterator[None]:
    """Exit 2, with every problem and no traceback. `rename` gives keys the names that the user typed."""
    from filecue.config.problems import ConfigError
    from filecue.rules.names import printable
    from filecue.store.database import StateError

    problems: list[str] = []
    try:
        yield
    except* (ConfigError, StateError) as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        problems = error.problems if isinstance(error, ConfigError) else [str(error)]
    if not problems:
        return
    if as_json:
        click.echo(json.dumps({"ok": False, "problems": problems}, indent=2))
    for problem in problems:
        key, _, cause = problem.partition(": ")
        if rename and (option := rename.get(key.partition("[")[0])):
            problem = f"{option}: {cause}"
        click.echo(f"{click.style('error:', fg='red')} {printable(problem)}", err=True)
    sys.exit(2)


def load_settings(config: str | None) -> "Settings":
    from filecue.config.load import load

    return load(config, os.environ)


def serve(settings: "Settings", *, once: bool, listen: bool, origin: "Origin | None" = None) -> None:
    import uvloop

    from filecue.app.service import Service
    from filecue.cli.progress import show_first_pass
    from filecue.system import logs, process

    process.tune()
    logs.configure(settings.log_level, settings.log_format)

    async def run() -> bool:
        return await Service(settings, once=once, listen=listen, origin=origin).run(
            show_first_pass if sys.stderr.isatty() else None
        )

    if not uvloop.run(run()):
        sys.exit(1)
