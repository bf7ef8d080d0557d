"""The checks of a config that need I/O. They come before anything runs, and change nothing."""

import asyncio
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from filecue.actions.protocol import Action
from filecue.config.models import Settings, Trigger
from filecue.config.problems import ConfigError
from filecue.rules import names
from filecue.rules.selection import Selection
from filecue.store import statefile
from filecue.system import logs
from filecue.system.threads import in_thread

# A mount that hangs, or an import that is slow, isn't a config error, and mustn't hold up the start.
_PATH_PATIENCE = 1.0
_ACTION_PATIENCE = 5.0


async def preflight(settings: Settings, actions: Mapping[str, Action]) -> dict[tuple[str, str], Selection]:
    """Each source's selection, by trigger and path; or a ConfigError."""
    paths = {path for trigger in settings.triggers.values() for path in (*trigger.path, *trigger.targets)}
    used = {job for trigger in settings.triggers.values() for job in trigger.job}
    checks = {name: asyncio.create_task(action.check()) for name, action in actions.items() if name in used}
    vetted = {path: in_thread(lambda path=path: _vet_path(path)) for path in paths}  # type: ignore[misc]
    await asyncio.gather(_wait(vetted.values(), _PATH_PATIENCE), _wait(checks.values(), _ACTION_PATIENCE))

    problems = [
        f"jobs.{name}.{check.result()}" for name, check in checks.items() if not check.cancelled() and check.result()
    ]
    own = [*statefile.own_files(settings.state), *logs.files()]
    found = {path: (path, None) if each.cancelled() else each.result() for path, each in vetted.items()}
    selections = {}
    for name, trigger in settings.triggers.items():
        reserved = [*own, *trigger.targets, *(found[target][0] for target in trigger.targets)]
        for path in trigger.path:
            real, problem = found[path]
            if problem:
                problems.append(f"triggers.{name}.path: {problem}")
            selections[name, path] = _selection(trigger, {path, real}, reserved)
    if problems:
        raise ConfigError(problems)
    return selections


async def _wait(work: "Iterable[asyncio.Future[Any]]", patience: float) -> None:
    _, late = await asyncio.wait(work, timeout=patience)
    for each in late:
        each.cancel()
    await asyncio.gather(*late, return_exceptions=True)


def _selection(trigger: Trigger, roots: Iterable[str], own: Collection[str]) -> Selection:
    """Leaves out filecue's own files and the trigger's own targets, under any spelling of the root."""
    reserved = {names.relative_to(path, root) for root in roots for path in own}
    return Selection(trigger.spec, filter(None, reserved))


def _vet_path(path: str) -> tuple[str, str | None]:
    """The path with its links resolved, and what makes it a config error."""
    if os.path.exists(path) and not os.path.isdir(path):
        folder, name = os.path.split(path)
        return path, f'{path} is a file; watch its folder, with path = "{folder}" and patterns = ["{name}"]'
    if any(char in path for char in "*?[") and not os.path.exists(path):
        return path, f'{path} is no folder, and path takes no wildcards; put them in patterns, like ["*.csv"]'
    return os.path.realpath(path), None
