"""Noticing that the config has changed, and reading it again."""

import gc
import math
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from filecue.config import tomlfile, variables
from filecue.config.load import load
from filecue.config.models import Settings
from filecue.config.problems import ConfigError
from filecue.operations.preflight import log_warnings
from filecue.sources import kinds
from filecue.system import boundaries, logs
from filecue.system.metrics import Metrics
from filecue.system.threads import in_thread
from filecue.system.wakeup import Wakeup

_LOOK_SECONDS = 1.0
_FIXED_AT_START = ("state", "instance", "lease", "outage_grace", "listen", "log_level", "log_format")


class Origin:
    """Where the settings come from."""

    def __init__(self, path: str | None) -> None:
        self._path = path and os.path.abspath(path)
        self._secrets = os.environ.get(variables.SECRETS_DIR)
        self.can_change = bool(self._path or self._secrets)
        # What the files held just before they were last loaded.
        self.loaded: object = None

    def load(self) -> Settings:
        """Raises ConfigError."""
        self.loaded = self.content()
        return load(self._path, os.environ)

    def content(self) -> object:
        """By content, not by time: Kubernetes swaps a link, and an editor may keep both size and second."""
        config = None
        # A pipe can be read only once.
        if self._path and os.path.isfile(self._path):
            with suppress(OSError):
                config = tomlfile.content(self._path)
        return config, self._secrets and variables.read_secret_files(self._secrets, [])


class Reloader:
    def __init__(
        self, origin: Origin, running: Settings, apply: Callable[[Settings], Awaitable[None]], metrics: Metrics
    ) -> None:
        """If `apply` raises an error, the old config is running."""
        self._origin = origin
        self._fixed = {key: getattr(running, key) for key in _FIXED_AT_START}
        self._apply = apply
        self._metrics = metrics
        self._log = logs.logger()
        # Why the last reload failed.
        self.problems: list[str] = []

    async def run(self, requests: Wakeup) -> None:
        origin, before = self._origin, self._origin.loaded
        while True:
            is_asked = await requests.was_set(_LOOK_SECONDS if origin.can_change else math.inf)
            content = await in_thread(origin.content)
            # Half of a file can be a valid config, so it must hold still between two looks.
            if is_asked or before == content != origin.loaded:
                await self._reload("SIGHUP" if is_asked else "the config has changed", None if is_asked else content)
            before = content

    async def _reload(self, cause: str, still: object) -> None:
        try:
            settings = await in_thread(self._origin.load)
            if still is not None and not still == self._origin.loaded == await in_thread(self._origin.content):
                self._origin.loaded = None
                return
            await self._apply(settings.model_copy(update=self._fixed))
        except ConfigError as error:
            self._refuse(error.problems)
            return
        except Exception as error:
            self._refuse([boundaries.contain(self._metrics, "task", error, task="reload")])
            return
        # Replaced parts are old and hold each other, so only a full collection, which is rare, frees them.
        gc.collect()
        await kinds.disconnect_unused()
        self.problems = []
        self._metrics.config_ok.set(1)
        self._metrics.reloads.labels("succeeded").inc()
        if keys := [key for key, value in self._fixed.items() if getattr(settings, key) != value]:
            self._log.warning("restart_needed", reason=f"a new {' or '.join(keys)} takes effect only at the next start")
        log_warnings(settings)
        self._log.info("reloaded", reason=cause, triggers=len(settings.triggers))

    def _refuse(self, problems: list[str]) -> None:
        self.problems = problems
        self._metrics.config_ok.set(0)
        self._metrics.reloads.labels("failed").inc()
        self._log.error("reload_failed", reason="the old config keeps running", output="\n".join(problems))
