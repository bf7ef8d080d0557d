"""`filecue`, with `run`."""

import signal

import click

from filecue.cli.check import check
from filecue.cli.common import config_option, refusals
from filecue.cli.operate import COMMANDS
from filecue.cli.runs import runs
from filecue.cli.state import state
from filecue.cli.watch import watch


@click.group(
    commands=[watch, check, runs, state, *COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="filecue")
@click.option("--config", "-c", metavar="FILE", hidden=True)
@click.pass_context
def main(context: click.Context, config: str | None) -> None:
    """Start jobs when files arrive, change or vanish.

    Exit status: 0 for success, 1 for failed work, 2 for bad usage or config.
    """
    if config:
        context.default_map = {name: {"config": config} for name in main.commands}
        context.default_map["runs"] = {name: {"config": config} for name in runs.commands}


@main.command()
@config_option
@click.option("--once", is_flag=True, help="Make one pass, wait out guard windows, finish the runs and exit.")
def run(config: str | None, once: bool) -> None:
    """Run the triggers of a config.

    It is reloaded when it changes, and on SIGHUP.
    """
    if not once:
        # The config is about to be read, so until the service takes the signal there is nothing to reload.
        signal.signal(signal.SIGHUP, lambda *_: None)
    from filecue.app.reloading import Origin

    with refusals():
        origin = Origin(config)
        settings = origin.load()
        from filecue.cli.serving import serve

        serve(settings, once=once, listen=not once, origin=None if once else origin)
