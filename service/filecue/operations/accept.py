"""`filecue accept`: take a trigger's sources, as they are now, as real."""

from filecue.config.models import Settings
from filecue.config.problems import ConfigError
from filecue.rules.spelling import suggest
from filecue.store import statefile
from filecue.store.store import visit_store
from filecue.system.clock import Clock


async def accept(settings: Settings, trigger: str) -> None:
    """Leaves the word in the store, where the service finds it now or at its next start."""
    if trigger not in settings.triggers:
        raise ConfigError([f'no trigger "{trigger}"{suggest(trigger, settings.triggers)}'])
    if statefile.vet(settings.state):
        async with visit_store(settings.state, settings.instance, Clock()) as store:
            if await store.sources.accept(trigger):
                return
    raise ConfigError([f'trigger "{trigger}" has never run with the state in {settings.state}'])
