"""The checks of a config that need I/O. They come before anything runs, and change nothing."""

import asyncio
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from filecue.actions.protocol import Action
from filecue.config.models import Settings
from filecue.config.problems import ConfigError
from filecue.config.rivalries import rivalries
from filecue.rules import dated, names, places
from filecue.rules.selection import Selection
from filecue.sources import kinds
from filecue.store import statefile
from filecue.system import logs
from filecue.system.clock import Clock
from filecue.system.threads import in_thread

# A mount that hangs, or an import that is slow, isn't a config error, and mustn't hold up the start.
_PATH_PATIENCE = 1.0
_ACTION_PATIENCE = 5.0

_IS_A_FILE = '{path} is a file; watch its folder, with path = "{folder}" and patterns = ["{name}"]'
_IS_A_WILDCARD = '{path} is no folder, and path takes no wildcards; put them in patterns, like ["*.csv"]'


async def preflight(settings: Settings, actions: Mapping[str, Action]) -> dict[tuple[str, str], Selection]:
    """Each source's selection, by trigger and path; or a ConfigError."""
    paths = {
        path for trigger in settings.triggers.values() for path in (*map(dated.root_of, trigger.path), *trigger.targets)
    }
    paths |= {trigger.download_to for trigger in settings.triggers.values() if trigger.download_to}
    used = settings.used_jobs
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
        targets = [*trigger.targets, *(found[target][0] for target in trigger.targets)]
        for url in trigger.urls:
            try:
                kinds.backend_for(url, trigger)
            except ValueError as error:
                problems.append(f"triggers.{name}.{error}")
        for key, disposal in trigger.disposals.items():
            if disposal.fixed_folder and found[disposal.fixed_folder][1] == _IS_A_FILE:
                problems.append(f"triggers.{name}.{key}: {disposal.fixed_folder} is a file; move into a folder")
        if trigger.download_to and found[trigger.download_to][1] == _IS_A_FILE:
            problems.append(f"triggers.{name}.download_to: {trigger.download_to} is a file; name a folder")
        if trigger.working_folder:
            real, problem = found[trigger.working_folder]
            if problem == _IS_A_FILE:
                problems.append(f"triggers.{name}.working_folder: {trigger.working_folder} is a file; name a folder")
            elif any(real == found[path][0] for path in trigger.path if not dated.is_dated(path)):
                problems.append(f"triggers.{name}.working_folder: leads to the trigger's own path; choose another")
        for path in trigger.path:
            root = dated.root_of(path)
            real, problem = found[root]
            if problem:
                folder, leaf = os.path.split(root)
                problems.append(f"triggers.{name}.path: {problem.format(path=root, folder=folder, name=leaf)}")
            selections[name, path] = trigger.selection(
                path, _inside({root, real}, own), _inside({root, real}, targets), Clock().wall()
            )
    real_paths = {path: real for path, (real, _) in found.items() if real != path}
    if real_paths and not problems:
        # Through links, triggers may share a folder that the config names differently.
        problems += await in_thread(lambda: list(rivalries(settings.triggers, settings.jobs, real_paths)))
    if problems:
        raise ConfigError(problems)
    return selections


def log_warnings(settings: Settings) -> None:
    """Log what is doubtful in a config that has just been taken into use."""
    for warning in settings.warnings:
        logs.logger().warning("config_doubtful", reason=warning)


async def _wait(work: "Collection[asyncio.Future[Any]]", patience: float) -> None:
    late = (await asyncio.wait(work, timeout=patience))[1] if work else ()
    for each in late:
        each.cancel()
    await asyncio.gather(*late, return_exceptions=True)


def _inside(roots: Iterable[str], paths: Collection[str]) -> set[str]:
    """The relative form of those of the paths that lie in a source, under any spelling of its root."""
    return {relative for root in roots for path in paths if (relative := names.relative_to(path, root))}


def _vet_path(path: str) -> tuple[str, str | None]:
    """The path with its links resolved, and what makes it a config error."""
    if places.url(path):
        return path, _IS_A_WILDCARD if "*" in path else None
    if os.path.exists(path) and not os.path.isdir(path):
        return path, _IS_A_FILE
    if any(char in path for char in "*?[") and not os.path.exists(path):
        return path, _IS_A_WILDCARD
    return os.path.realpath(path), None
