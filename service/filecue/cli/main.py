"""`filecue`, with `run` and `accept`."""

import click

from filecue.cli.check import check
from filecue.cli.common import config_option, load_settings, refusals, serve
from filecue.cli.watch import watch


@click.group(
    commands=[watch, check], context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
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


@main.command()
@config_option
@click.option("--once", is_flag=True, help="Make one pass, wait out guard windows, finish the runs and exit.")
def run(config: str | None, once: bool) -> None:
    """Run the triggers of a config.

    It is reloaded when it changes, and on SIGHUP.
    """
    from filecue.app.reloading import Origin

    with refusals():
        origin = Origin(config)
        serve(origin.load(), once=once, listen=not once, origin=None if once else origin)


@main.command()
@config_option
@click.argument("trigger")
def accept(config: str | None, trigger: str) -> None:
    """Take a swapped folder or a lost mount as real.

    The files that are missing from TRIGGER's sources then count as deleted.
    """
    import asyncio

    from filecue.operations.accept import accept

    with refusals():
        asyncio.run(accept(load_settings(config), trigger))
    click.echo(
        f"Accepted. The service acts on it now, or at its next start; files missing from {trigger} count as deleted."
    )
