"""What the commands share: finding the config, and refusing a bad one."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from filecue.rules.names import printable

if TYPE_CHECKING:
    from filecue.config.models import Settings

config_option = click.option(
    "--config",
    "-c",
    metavar="FILE",
    envvar="FILECUE_CONFIG",
    help="The TOML file. Default: $FILECUE_CONFIG, or FILECUE_ variables alone.",
)


def complain(problem: str) -> None:
    click.echo(f"{click.style('error:', fg='red')} {printable(problem)}", err=True)


@contextmanager
def refusals(*, as_json: bool = False, rename: dict[str, str] | None = None) -> Iterator[None]:
    """Exit 2, with every problem and no traceback. `rename` gives keys the names that the user typed."""
    from filecue.config.problems import ConfigError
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
        complain(problem)
    sys.exit(2)


def load_settings(config: str | None) -> "Settings":
    from filecue.config.load import load

    return load(config, os.environ)
