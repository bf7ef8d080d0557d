"""Whether a source is still the place that the ledger describes, and which of its files were there first."""

from collections.abc import Collection

import anyio

from filecue.rules.baselines import Baselines
from filecue.rules.values import Place, Version
from filecue.sources.protocol import Survey, Unreachable, lost_mount
from filecue.store.sources import Memory
from filecue.triggers.context import Context
from filecue.triggers.relocation import follow_tree


class Standing:
    def __init__(self, context: Context, memory: Memory) -> None:
        self._context = context
        self._memory = memory
        self._survey: Survey | None = None
        self.baselines = Baselines(memory.baselines)
        # An operator has said to take the present state as real.
        self.accepted = False
        context.source.place = memory.place

    @property
    def swapped(self) -> bool:
        return self._memory.swapped is not None

    def arrived_since_swap(self, recorded: Version, present: Version | None) -> bool:
        """Whether a file in a swapped root only has the name of one from before, and isn't its restored copy."""
        swapped = self._memory.swapped
        return bool(swapped and present and recorded.ctime / 1e9 < swapped and not present.looks_like(recorded))

    async def establish(self) -> None:
        """Before a full pass: find the root, and decide whether what is missing from it counts."""
        if self.accepted:
            self.accepted = False
            self._context.log.info("source_accepted")
            await self._remember(self._memory._replace(place=Place(), swapped=None), accepted=True)
        try:
            survey = self._survey = await self._context.source.survey()
        except Unreachable as error:
            if error.missing_from and self._is_new():
                await self._remember(
                    self._memory._replace(missing_from=self._memory.missing_from or error.missing_from)
                )
            raise

        if self._memory.place.identity != survey.identity:
            await self._make_way()
        memory = self._memory
        (identity, mounts), swapped = memory.place, memory.swapped
        for point, folder in survey.lost.items():
            if await self._finds_known_files(folder, unchanged=True):
                # The files have been copied to another disk.
                mounts -= {point}
            elif not folder:
                raise Unreachable(lost_mount(point))
        if identity in (None, survey.identity):
            swapped = None
        elif not swapped and await self._misses_its_files():
            swapped = self._context.clock.wall()
        if memory.missing_from == survey.mount:
            # The folder was made after the trigger's first start, so it holds arrivals.
            memory = memory._replace(baselines=[])
        place = Place(identity if swapped else survey.identity, mounts | {survey.mount} - {"/"})
        await self._remember(memory._replace(place=place, swapped=swapped, missing_from=None))

    async def met_mounts(self, points: Collection[str]) -> None:
        place = self._memory.place
        if new := {*points} - {"/"} - place.mounts:
            await self._remember(self._memory._replace(place=place._replace(mounts=place.mounts | new)))

    async def passed(self, unread: Collection[str], *, all_there: bool) -> None:
        """After a full pass."""
        memory = self._memory._replace(baselines=self.baselines.after_pass(unread))
        if memory.swapped and all_there and not unread and self._survey and not await self._has_taken():
            memory = memory._replace(place=memory.place._replace(identity=self._survey.identity), swapped=None)
        await self._remember(memory)

    async def _make_way(self) -> None:
        """The tree of a path that the trigger has dropped may have come only now. Its source then replaces this one."""
        context = self._context
        store, trigger = context.store, context.trigger
        stored = await store.relocation.sources_of(context.name)
        if stored.keys() <= set(trigger.path) or await self._finds_known_files("", unchanged=True):
            return
        path = next((url for url in trigger.path if stored.get(url) == context.key), None)
        if path is None:
            raise Unreachable("another replica has found that the trigger's tree has moved")
        if await follow_tree(store, context.name, trigger, path, context.source):
            # Until the trigger is rebuilt.
            await anyio.sleep_forever()

    async def _misses_its_files(self) -> bool:
        found = await self._finds_known_files("", unchanged=False)
        return await self._has_taken() if found is None else not found

    async def _has_taken(self) -> bool:
        return await self._context.store.intents.any_taken(self._context.key)

    def _is_new(self) -> bool:
        return self._memory.place.identity is None and any(each.before is None for each in self._memory.baselines)

    async def _finds_known_files(self, folder: str, *, unchanged: bool) -> bool | None:
        """Whether any of a sample of the known files is there; None if there are no known files."""
        context = self._context
        known = await context.store.ledger.sample(context.key, folder)
        if not known:
            return None
        sights = await context.source.look(list(known), trusting=True)
        return any(
            sight.version and (not unchanged or sight.version.looks_like(version))
            for sight, version in zip(sights, known.values(), strict=True)
        )

    async def _remember(self, memory: Memory, *, accepted: bool = False) -> None:
        if memory == self._memory and not accepted:
            return
        await self._context.store.sources.remember(self._context.key, memory, accepted=accepted)
        if memory.baselines != self._memory.baselines:
            self.baselines = Baselines(memory.baselines)
        self._memory = memory
        self._context.source.place = memory.place
