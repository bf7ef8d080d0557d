"""A status line on the terminal while a long first pass runs."""

import asyncio

from filecue.app.parts import Parts

_QUIET_FOR = 0.5


async def show_first_pass(parts: Parts) -> None:
    loops = parts.loops.values()
    await asyncio.sleep(_QUIET_FOR)
    if all(loop.tried for loop in loops):
        return

    from rich.console import Console

    with Console(stderr=True, soft_wrap=True).status("First pass") as status:
        while not all(loop.tried for loop in loops):
            files = sum(loop.context.source.listed for loop in loops)
            folders = sum(len(loop.context.folders) for loop in loops)
            status.update(f"First pass: {files:,} files in {folders:,} folder{'s' * (folders != 1)} so far")
            await asyncio.sleep(0.2)
