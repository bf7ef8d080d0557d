"""Finding the members of sets that a server's last listing has missed.

A listing takes a while, so it can show a done-file and lack a member that was sent before that. Nothing announces that
member, and a glob is content without it. A listing that begins after the done-file was seen has it.
"""

from collections.abc import Collection
from contextlib import suppress

from filecue.rules import names
from filecue.rules.values import Version
from filecue.sources.protocol import Unreadable
from filecue.sources.remote.source import RemoteSource
from filecue.triggers.context import Context


def can_miss_members(context: Context) -> bool:
    """Say whether the trigger's sets can look complete on a server while they are not."""
    has_globs = any(sign in text for text in context.trigger.companions for sign in "*?[")
    return has_globs and isinstance(context.source, RemoteSource)


async def changed_files(context: Context, folders: Collection[str]) -> dict[str, Version]:
    """List these folders anew, and return the files that differ from the ledger by their paths."""
    assert isinstance(context.source, RemoteSource)
    changed = {}
    for folder in folders:
        # The next pass reports a folder that can't be listed.
        with suppress(Unreadable):
            recorded = await context.store.ledger.page(context.key, folder, None)
            for name, version in (await context.source.files_in(folder)).items():
                if recorded.get(name) != version:
                    changed[names.join(folder, name)] = version
    return changed
