"""The API's replies as text. All that comes from files and jobs is made printable first."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click

from filecue.rules.names import printable
from filecue.rules.units import format_duration

_COLOURS = {
    **dict.fromkeys(("succeeded", "sleeping", "checking"), "green"),
    **dict.fromkeys(("failed", "missed", "unreachable"), "red"),
    **dict.fromkeys(("paused", "held", "delayed", "offline", "cancelled", "interrupted"), "yellow"),
    "running": "cyan",
}
_OUTPUT_LINES = 5


def say(text: str = "", indent: int = 0, **style: Any) -> None:
    click.secho(" " * indent + printable(text), **style)


def state(word: str) -> str:
    return click.style(word, fg=_COLOURS.get(word))


def table(rows: Sequence[Sequence[object]], states: int) -> None:
    """The first row is the heading, and column `states` is coloured."""
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        padded = [
            (state(cell) if at == states and number else cell) + " " * (widths[at] - len(cell))
            for at, cell in enumerate(row)
        ]
        click.secho("  ".join(padded).rstrip(), bold=not number or None)


def local(time: str | None) -> str | None:
    return time and f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M:%S}"


def _between(start: str, end: str) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def _from_now(time: str | None, now: str) -> str | None:
    if time is None:
        return None
    seconds = round(_between(now, time))
    span = format_duration(abs(seconds) if abs(seconds) < 3600 else round(abs(seconds), -1) // 60 * 60)
    return "now" if not seconds else f"in {span}" if seconds > 0 else f"{span} ago"


def status(reply: Any) -> None:
    now = reply["service"]["now"]
    rows: list[Sequence[object]] = [
        ("TRIGGER", "STATE", "DETECTS", "CHECKS", "LAST PASS", "NEXT PASS", "TRACKED", "SETTLING", "RUNS")
    ]
    for each in reply["triggers"]:
        last = (
            each["last_pass"] and f"{_from_now(each['last_pass'], now)} ({format_duration(each['last_pass_seconds'])})"
        )
        upcoming = each["next_pass"] and f"{_from_now(each['next_pass'], now)} ({each['next_pass_reason']})"
        runs = ", ".join(f"{count:,} {name}" for name, count in each["runs"].items() if count)
        rows.append(
            (
                each["name"],
                each["state"],
                each["detection"],
                each["checks"],
                last,
                upcoming,
                each["tracked"],
                each["settling"],
                runs or None,
            )
        )
    table(rows, 1)
    for each in reply["triggers"]:
        if each["reason"] and each["state"] != "offline":
            say(f"{each['name']}: {each['reason']}")
        _stuck(each, in_full=len(reply["triggers"]) == 1)
        _waiting(each, in_full=len(reply["triggers"]) == 1)
        _transfers(each)
    for each in reply["service"]["replicas"]:
        count = f"{each['sources']:,} source{'s' * (each['sources'] != 1)}"
        say(f"Replica {each['name']}: " + (f"watches {count}" if each["alive"] else "its lease has run out"))
    for problem in reply["service"]["problems"]:
        say(problem, fg="red")
    if not reply["service"]["running"]:
        say("The service is not running; this is what it left on record.", fg="yellow")


def _stuck(trigger: Any, *, in_full: bool) -> None:
    if "stuck" not in trigger:
        # During an upgrade, the service may still be of a version that doesn't send it.
        return
    shown = trigger["stuck_examples"] if in_full else trigger["stuck_examples"][:1]
    for each in shown:
        say(f"{trigger['name']}: stuck since {local(each['since'])}: {each['path']}: {each['reason']}", fg="red")
    if trigger["stuck"] > len(shown):
        say(f"{trigger['name']}: {trigger['stuck']:,} stuck in all", fg="red")


def _transfers(trigger: Any) -> None:
    for source in trigger["sources"]:
        # During an upgrade, the service may still be of a version that doesn't send them.
        for each in source.get("transfers", ()):
            say(f"{trigger['name']}: {each['progress']}")


def _waiting(trigger: Any, *, in_full: bool) -> None:
    name = trigger["name"]
    files = [f"{file}: {why}" for source in trigger["sources"] for file, why in source["waiting"].items()]
    for line in files if in_full else files[:1]:
        say(f"{name}: {line}")
    if files[1:] and not in_full:
        say(f"{name}: more files wait; see `filecue status {name}`", dim=True)


def _subject(run: Any) -> str | None:
    if run["value"] is not None:
        return f"value {run['value']:,}"
    more = f" and {run['file_count'] - 1:,} more" if run["file_count"] > 1 else ""
    return run["files"][0]["relative"] + more if run["files"] else None


def _reason(run: Any) -> str:
    handled = run.get("handled_by") and f"handled by run {run['handled_by']}"
    return "; ".join(filter(None, (run["reason"], handled)))


def runs(reply: Any) -> None:
    if not reply["runs"]:
        return say("No runs match.")
    rows: list[Sequence[object]] = [("ID", "STATE", "MADE", "TRIGGER", "JOB", "FILE", "REASON")]
    rows += [
        (run["id"], run["state"], local(run["created"]), run["trigger"], run["job"], _subject(run), _reason(run))
        for run in reply["runs"]
    ]
    table(rows, 1)
    return say(f"There may be more: add --cursor {reply['next']}", dim=True) if reply["next"] else None


def output(text: str, indent: int = 2) -> None:
    for line in text.splitlines():
        say(f"| {line.expandtabs()}", indent)


def attempt_heading(attempt: Any) -> None:
    took = f" in {format_duration(max(_between(attempt['started'], attempt['ended']), 0))}" if attempt["ended"] else ""
    why = f": {printable(attempt['detail'])}" if attempt["detail"] else ""
    click.echo(f"attempt {attempt['number']} at {local(attempt['started'])} {state(attempt['outcome'])}{took}{why}")


def run_heading(run: Any) -> None:
    why = f": {printable(_reason(run))}" if _reason(run) else ""
    ahead = f", behind {run['ahead']:,} others" if run["ahead"] else ""
    click.echo(f"run {run['id']} {state(run['state'])}{' (dismissed)' * run['dismissed']}{ahead}{why}")


def run(run: Any) -> None:
    run_heading(run)
    say(f"trigger {run['trigger']}, job {run['job']}, made at {local(run['created'])}", 2)
    if run.get("redelivery"):
        say(f"a retry needs --force: {run['redelivery']}", 2)
    for file in run["files"]:
        fate = f"now {file['location']}" if file["location"] else file["disposed"]
        notes = filter(
            None, (file["role"], file["event"], f"{file['size']:,} bytes", file["withdrawn"], fate, file["obstacle"])
        )
        say(f"{file['path']} ({', '.join(dict.fromkeys(notes))})", 2)
    if (more := run["file_count"] - len(run["files"])) > 0:
        say(f"and {more:,} more files", 2)
    for action in reversed(run["actions"]):
        say(f"{action['action']} by {action['actor']} at {local(action['time'])}", 2)
    for attempt in run["attempts"]:
        attempt_heading(attempt)
        output(attempt["output"])


def explanation(reply: Any) -> None:
    if not reply["triggers"] and reply["path"] in reply["watched"]:
        say(f"{reply['path']} is a watched folder. Name a file in it, or see `filecue status`.")
    elif not reply["triggers"]:
        say(f"No trigger watches a folder that holds {reply['path']}. These are watched:")
        for path in reply["watched"][:20]:
            say(path, 2)
    for each in reply["triggers"]:
        say(f"{each['trigger']}: {each['path']}", bold=True)
        for finding in each["findings"]:
            say(f"- {finding['text']}", 2)
            for run in each["runs"][:1]:
                if run["attempts"] and finding["code"] == run["state"]:
                    output("\n".join(run["attempts"][-1]["output"].splitlines()[-_OUTPUT_LINES:]), 4)
        for earlier in each["runs"][1:]:
            click.echo(
                f"  - earlier: run {earlier['id']} {state(earlier['state'])}, made at {local(earlier['created'])}"
            )
