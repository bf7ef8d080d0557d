"""`filecue runs`."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import click

from filecue.cli import display
from filecue.cli.client import Client, fail, with_client

_FOLLOW_SECONDS = 0.25
_FLAGS = ("--json", "--unhandled", "--all", "--force")
# So many ids fit into a URL that any proxy passes on.
_IDS_AT_ONCE = 200
_FILTERS = [
    click.option("--trigger", metavar="NAME"),
    click.option("--job", metavar="NAME"),
    click.option("--outcome", metavar="OUTCOMES", help="Like failed, or waiting,running."),
    click.option("--unhandled", is_flag=True, help="Failed and missed runs that nobody has handled."),
    click.option("--path", metavar="PATH", help="Absolute, from ./, or relative to its source. It may hold * and ?."),
    click.option("--since", metavar="TIME", help="Like 2h, or 2027-01-02T08:00:00Z. Without a zone, local."),
    click.option("--until", metavar="TIME"),
]
_HANDLING = {
    "retry": ("retried", "Try failed runs again, where on_failure has put their files; or release held ones."),
    "cancel": ("cancelled", "End open runs. Their files stay where they are."),
    "dismiss": ("dismissed", "Take note of failed, missed or cancelled runs, which frees their downloads."),
}


def _filters(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_FILTERS):
        command = option(command)
    return command


class _Runs(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`list` is meant unless another command is named. Options may also stand before that."""
        at = next((at for at, word in enumerate(args) if word in self.commands and not _is_value(args, at)), None)
        if at is not None:
            args = [args[at], *args[:at], *args[at + 1 :]]
        elif not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


def _is_value(args: list[str], at: int) -> bool:
    before = args[at - 1] if at else ""
    return before.startswith("-") and "=" not in before and before not in _FLAGS


@click.group(cls=_Runs)
def runs() -> None:
    """List, show, retry, cancel and dismiss runs."""


@runs.command("list")
@_filters
@click.option("--limit", "-n", default=20, type=click.IntRange(1, 500), help="Runs on a page. Default: 20.")
@click.option("--cursor", metavar="CURSOR", help="Where the page before has ended.")
@with_client
def list_(client: Client, limit: int, cursor: str | None, **filters: Any) -> None:
    """List runs, the latest first."""
    found: list[Any] = []
    while True:
        page = client.call("GET", "/runs", limit=limit - len(found), cursor=cursor, **_from_here(filters))
        found, cursor = found + page["runs"], page["next"]
        if not cursor or len(found) == limit:
            return client.show({"runs": found, "next": cursor}, display.runs)


def _from_here(filters: dict[str, Any]) -> dict[str, Any]:
    """With the folder and the time zone that the service doesn't know of."""
    path = filters["path"]
    located = {"path": os.path.abspath(path)} if path and path.startswith(("./", "../")) else {}
    return filters | located | {key: _with_zone(filters[key]) for key in ("since", "until") if filters[key]}


def _with_zone(text: str) -> str:
    try:
        return datetime.fromisoformat(text).astimezone().isoformat()
    except (ValueError, OverflowError):
        return text


@runs.command()
@click.argument("run_id", metavar="ID")
@click.option("--follow", "-f", is_flag=True, help="Go on showing its output until it ends; exit 1 unless it succeeds.")
@with_client
def show(client: Client, run_id: str, follow: bool) -> None:
    """Show a run with its attempts and their output."""
    run = client.call("GET", "/runs/{id}", run_id)
    if not (follow and client.as_json):
        client.show(run, display.run)
    while follow and not run["ended"]:
        time.sleep(_FOLLOW_SECONDS)
        before, run = run, client.call("GET", "/runs/{id}", run_id)
        if not client.as_json:
            _show_news(before, run)
    if follow:
        client.show(run, lambda _: None)
        sys.exit(run["state"] != "succeeded")


def _show_news(before: Any, run: Any) -> None:
    shown = {attempt["number"]: attempt for attempt in before["attempts"]}
    for attempt in run["attempts"]:
        old = shown.get(attempt["number"])
        if old and old["ended"]:
            continue
        if not old:
            display.attempt_heading(attempt)
        display.output(_unshown(attempt["output"], old["output"] if old else ""))
        if old and attempt["ended"]:
            display.attempt_heading(attempt)
    if run["state"] != before["state"]:
        display.run_heading(run)


def _unshown(output: str, shown: str) -> str:
    if output.startswith(shown):
        return output[len(shown) :]
    # Only the end of a long output is kept, so look for where it joins what has been shown.
    return output.rpartition(shown[-2000:])[2]


def _handling(verb: str, done: str, description: str) -> click.Command:
    @click.argument("ids", nargs=-1, metavar="[ID]...")
    @_filters
    @click.option("--all", "everything", is_flag=True, help="All, with no filter.")
    @with_client
    def handle(client: Client, ids: tuple[str, ...], everything: bool, force: bool = False, **filters: Any) -> None:
        if ids and (everything or any(filters.values())):
            fail("give either ids or a filter", 2, as_json=client.as_json)
        if force and not ids:
            fail("--force may process a file twice, so it takes ids and no filter", 2, as_json=client.as_json)
        if not ids:
            reply = client.call("POST", f"/runs/{verb}", all=everything, **_from_here(filters))
            if verb == "cancel":
                _warn_of_unstopped_jobs(client)
            _show_handled(client, done, reply)
        elif verb == "cancel" and len(ids) > 1:
            _cancel_together(client, ids)
        else:
            for run_id in ids:
                _show_run(client, done, client.call("POST", f"/runs/{{id}}/{verb}", run_id, force=force))

    if verb == "retry":
        handle = click.option("--force", is_flag=True, help="With ids: even if a file was delivered again.")(handle)
    return click.command(verb, help=f"{description}\n\nName them by ID, or all that match a filter.")(handle)


def _cancel_together(client: Client, ids: Sequence[str]) -> None:
    """Cancel runs without letting one start in the place of another. A long list begins at the back of the queue."""
    latest_first = sorted(set(ids), reverse=True)
    refusals = []
    for start in range(0, len(latest_first), _IDS_AT_ONCE):
        reply = client.call("POST", "/runs/cancel", ids=",".join(latest_first[start : start + _IDS_AT_ONCE]))
        refusals += reply["refusals"]
    for run_id in ids:
        run = client.call("GET", "/runs/{id}", run_id)
        if run["cancelling"] or run["state"] == "cancelled":
            _show_run(client, "cancelled", run)
    if refusals:
        reasons = [f"can't cancel run {refusal['id']}: {refusal['reason']}" for refusal in refusals]
        fail("; ".join(reasons), 1, as_json=client.as_json)


def _warn_of_unstopped_jobs(client: Client) -> None:
    """Only a service can stop a job, and "cancelled" must not be taken to mean that it has."""
    if client.url or client.service or client.as_json:
        return
    if any(run["cancelling"] for run in client.call("GET", "/runs", outcome="running")["runs"]):
        warning = "jobs that had begun are not stopped until a service acts; one that finishes first keeps its outcome"
        display.say(warning, fg="yellow")


def _show_run(client: Client, done: str, run: Any) -> None:
    client.show(run, lambda _: click.echo(f"{'cancelling' if run['cancelling'] else done} {run['id']}"))


def _show_handled(client: Client, done: str, reply: Any) -> None:
    def as_text(_: object) -> None:
        for refusal in reply["refusals"]:
            display.say(f"{refusal['id']}: {refusal['reason']}", fg="yellow")
        refused = f"; {reply['refused']:,} refused" if reply["refused"] else ""
        click.echo(f"{done} {reply['done']:,} run{'s' * (reply['done'] != 1)}{refused}")

    client.show(reply, as_text)
    sys.exit(bool(reply["refused"]))


for _verb, _words in _HANDLING.items():
    runs.add_command(_handling(_verb, *_words))
