"""`filecue check`."""

import json
import sys
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING

import click

from filecue.cli.common import config_option, load_settings, refusals
from filecue.rules.names import printable
from filecue.rules.units import format_duration

if TYPE_CHECKING:
    from filecue.operations.replies import Safety


@click.command()
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def check(config: str | None, as_json: bool) -> None:
    """Validate a config and show what matches now, and the next scheduled times.

    Changes nothing. Exits 1 if a folder can't be read, and 2 if the config is bad.
    """
    import asyncio

    from filecue.operations.check import check

    with refusals(as_json=as_json):
        settings = load_settings(config)
        previews = asyncio.run(check(settings))
    readable = not any(preview.unreachable for preview in previews)
    warnings = [*settings.warnings, *(warning for preview in previews for warning in preview.warnings)]
    if as_json:
        report = {"ok": readable, "sources": [asdict(preview) for preview in previews], "warnings": warnings}
        click.echo(json.dumps(report, indent=2))
        sys.exit(0 if readable else 1)
    for preview, following in zip(previews, [*previews[1:], None], strict=True):
        click.echo(f"{click.style(preview.trigger, bold=True)}: {printable(preview.path)} -> {', '.join(preview.jobs)}")
        if preview.condition:
            now = "" if preview.free is None else f"; it is {preview.free:,} now"
            click.echo(f"  fires on {printable(preview.condition)}{now}")
        if preview.free is None and preview.path not in preview.unreachable:
            matches = f"{preview.matches:,} {'file matches' if preview.matches == 1 else 'files match'}"
            click.echo(f"  {matches} {printable(', '.join(preview.dated_patterns))}".rstrip())
        for example in preview.examples:
            click.echo(f"    {printable(example)}")
        if more := preview.matches - len(preview.examples):
            click.echo(f"    and {more:,} more")
        for path, reason in preview.unreachable.items():
            click.secho(f"  can't read {printable(path)}: {printable(reason)}", fg="yellow")
        if preview.server:
            click.echo("  the server")
        for phrase in preview.server:
            click.echo(f"    {printable(phrase)}")
        if not following or following.trigger != preview.trigger:
            _show_safety(preview.safety)
            if preview.is_scheduled:
                _show_times(f"next passes ({preview.timezone})", preview.next_times)
            if preview.next_deadlines:
                _show_times(f"next deadlines ({preview.timezone})", preview.next_deadlines)
    for warning in warnings:
        click.echo(f"{click.style('warning:', fg='yellow')} {printable(warning)}", err=True)
    click.echo("The config is valid." if readable else "The config is valid, but not every folder can be read.")
    sys.exit(0 if readable else 1)


def _show_safety(safety: "Safety") -> None:
    settings = [f"stuck_after: {format_duration(safety['stuck_after'])}"]
    settings.append("max_interruptions: " + ", ".join(map(str, safety["max_interruptions"].values())))
    if safety["working_folder"]:
        settings.append(f"working_folder: {printable(safety['working_folder'])}")
    click.echo(f"  {'; '.join(settings)}")


def _show_times(title: str, times: list[str]) -> None:
    click.echo(f"  {title}:{'' if times else ' none'}")
    for time in times:
        click.echo(f"    {datetime.fromisoformat(time):%a} {time.replace('T', ' ')}")
