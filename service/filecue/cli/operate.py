"""`filecue status`, `explain`, `dashboard`, and the commands that steer a trigger."""

import os
from typing import Any
from urllib.parse import quote

import click

from filecue.cli import display
from filecue.cli.client import Client, fail, with_client
from filecue.rules import places

_STEERING = {
    "pause": "Suspend a trigger.\n\nNo pass is made and no run starts until `resume`, also after a restart.",
    "resume": "Let a paused trigger go on.",
    "stop": "End a trigger, and let its runs finish.\n\nIt stays ended until `start`.",
    "start": "Arm a trigger that has ended.",
    "scan": "Make a full pass now.",
    "accept": "Take a swapped folder or a lost mount as real.\n\nThe files that are missing then count as deleted.",
}


@click.command()
@click.argument("trigger", required=False)
@with_client
def status(client: Client, trigger: str | None) -> None:
    """Show the triggers' state."""
    reply = client.call("GET", "/triggers")
    if trigger:
        reply["triggers"] = [client.call("GET", "/triggers/{name}", trigger)]
    client.show(reply, display.status)


@click.command()
@click.argument("path")
@with_client
def explain(client: Client, path: str) -> None:
    """Say why a file has or hasn't run.

    A PATH that isn't absolute is tried from here, and then in every source.
    """
    reply = client.call("GET", "/explain", path=path and places.resolve(os.getcwd(), path))
    if not reply["triggers"] and not os.path.isabs(path) and not os.path.lexists(path):
        reply = client.call("GET", "/explain", path=path)
    client.show(reply, display.explanation)


@click.command()
@with_client
def dashboard(client: Client) -> None:
    """Print the dashboard's sign-in link.

    It holds the API token, so keep it to yourself.
    """
    if not (client.url and client.token):
        cause = (
            "doesn't listen; give `filecue watch` --listen"
            if client.service
            else "is not running; start it with `filecue run`"
        )
        fail(
            "there is no API token; set FILECUE_API_TOKEN" if client.url else f"the service {cause}",
            1,
            as_json=client.as_json,
        )
    link = f"{client.url.rstrip('/')}/#token={quote(client.token, safe='')}"
    client.show({"url": link}, lambda _: click.echo(link))


def _steering(verb: str, description: str) -> click.Command:
    def steer(client: Client, trigger: str, cancel: bool = False) -> None:
        def as_text(reply: Any) -> None:
            line = f"{verb}: {reply['name']} is {display.state(reply['state'])}"
            if client.url:
                click.echo(line)
            elif client.service:
                click.echo(f"{line}; the service acts on it in a moment")
            else:
                click.echo(f"{line}; this takes effect when the service starts")

        client.show(client.call("POST", f"/triggers/{{name}}/{verb}", trigger, cancel=cancel), as_text)

    command = click.argument("trigger")(with_client(steer))
    if verb == "stop":
        command = click.option("--cancel", is_flag=True, help="Cancel its open runs too.")(command)
    return click.command(verb, help=description)(command)


COMMANDS = [status, explain, dashboard, *map(_steering, _STEERING, _STEERING.values())]
