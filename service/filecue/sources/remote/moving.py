"""The two steps of a claim or a disposal on a server. As on a local disk, each can be repeated after a crash."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence

from filecue.rules import names
from filecue.rules.intents import Intent
from filecue.rules.places import path_of
from filecue.rules.values import Fingerprint, Sight
from filecue.sources.protocol import SWAPPED, NameTaken, Progress, Unreachable
from filecue.sources.remote.backend import Backend, Denied, together

CHANGED_AS_TAKEN = "it changed as it was being taken"


class Mover(ABC):
    """For one batch of intents, which it takes side by side."""

    def __init__(self, root: str, backend: Backend, look: Callable[[str], Awaitable[Sight]]) -> None:
        self._root = root
        self._backend = backend
        self._look_at = look
        # The destinations that intents of this batch are about to use.
        self._promised: set[str] = set()
        self._folders: dict[str, asyncio.Task[None]] = {}
        # The ids of those whose files seem to have been deleted already.
        self._missing: set[str] = set()

    async def advance(self, intents: Sequence[Intent], is_swapped: Callable[[], Awaitable[bool]]) -> list[Progress]:
        steps = await together(map(self._step, intents))
        absent = [step.state == "gone" or each.id in self._missing for each, step in zip(intents, steps, strict=True)]
        if any(absent) and await is_swapped():
            return [Progress("failed", SWAPPED) if each else step for each, step in zip(absent, steps, strict=True)]
        return steps

    @abstractmethod
    async def _take(self, intent: Intent) -> Progress:
        """Put the given version out of its sender's reach, and choose its destination."""

    @abstractmethod
    async def _finish(self, intent: Intent) -> Progress:
        """Delete or publish what has been taken."""

    async def _step(self, intent: Intent) -> Progress:
        try:
            if intent.undo:
                await self._put_back(intent)
                return Progress("changed")
            return await (self._finish(intent) if intent.taken else self._take(intent))
        except NameTaken as taken:
            return Progress("waits", str(taken))
        except (Denied, Unreachable) as error:
            return Progress("failed", str(error))

    def _at(self, path: str) -> str:
        return f"{path_of(self._root)}/{path}"

    async def _look(self, intent: Intent, path: str) -> Sight:
        sight = await self._look_at(path + "/" * intent.is_folder)
        if sight.problem:
            raise Denied(sight.problem)
        return sight

    async def _look_at_both_names(self, intent: Intent) -> tuple[Sight, Sight]:
        """Look at its own name and its private one. A private one that only doubles the other is removed."""
        path, private = self._at(intent.path), self._at(intent.private_path)
        sight, held = await self._look(intent, intent.path), await self._look(intent, intent.private_path)
        if held.version and sight.version and await self._backend.is_spare(private, path, intent.given.version):
            await self._backend.remove(private)
            held = Sight()
        return sight, held

    async def _put_back(self, intent: Intent) -> None:
        backend, private = self._backend, self._at(intent.private_path)
        if not await backend.exists(private):
            return None
        # It may be another file than the given one, or no file at all.
        held = await backend.version(private)
        for candidate in self._paths_to_go_back_to(intent):
            if not await backend.exists(candidate):
                return await backend.publish(private, candidate, held.size if held else 0)
            if await backend.is_back(private, candidate, intent.given.version):
                await backend.remove(private)
                return None
        raise AssertionError

    def _paths_to_go_back_to(self, intent: Intent) -> Iterator[str]:
        folder = names.split(intent.path)[0]
        return (self._at(names.join(folder, name)) for name in intent.names_to_go_back_under())

    async def _prepare_target(self, intent: Intent) -> None:
        """Make its folder. Raise NameTaken if the file has to wait for its name there."""
        if intent.folder:
            await self._make_folders(path_of(intent.target(self._root)))
        if intent.exact:
            await self._destination(intent, wait=True, promise=False)

    async def _make_folders(self, path: str) -> None:
        if path not in self._folders:
            self._folders[path] = asyncio.create_task(self._backend.make_folders(path))
        await self._folders[path]

    async def _destination(self, intent: Intent, *, wait: bool, promise: bool = True) -> str | None:
        if intent.kind == "delete":
            return None
        for destination in (f"{intent.target(self._root)}/{name}" for name in intent.final_names()):
            if intent.exact and not wait:
                return destination
            if not await self._backend.exists(path_of(destination)) and destination not in self._promised:
                self._promised.update([destination] if promise else [])
                return destination
            if intent.exact:
                raise NameTaken(destination)
        raise AssertionError


class ObjectMover(Mover):
    """For a store that has no rename, and makes copies itself."""

    async def _take(self, intent: Intent) -> Progress:
        if intent.kind == "delete":
            return await self._delete_in_place(intent)
        backend, given = self._backend, intent.given.version
        path, private = self._at(intent.path), self._at(intent.private_path)
        sight, held = await self._look_at_both_names(intent)
        if held.absent:
            if sight.version != given:
                return other_version(intent, sight)
            try:
                await self._prepare_target(intent)
                await backend.take(path, private, given)
            except Denied as error:
                if not (await self._look(intent, intent.private_path)).absent:
                    raise
                again = await self._look(intent, intent.path)
                return Progress("blocked", str(error)) if again == sight else other_version(intent, again)
            # The copy has been verified as it was made.
            held = sight
        elif sight.version == given and held.version and held.version.size == given.size:
            # The copy was made, and the crash came before the deletion.
            await backend.remove(path, given)

        # A copy has a new time, and perhaps a new ETag.
        if not (held.version and held.version.size == given.size):
            await self._put_back(intent)
            return Progress("unsure", CHANGED_AS_TAKEN)
        return Progress("taken", destination=await self._destination(intent, wait=False))

    async def _delete_in_place(self, intent: Intent) -> Progress:
        """A private copy would make it no safer. If it is absent, this step may have been taken before."""
        if await self._backend.remove(self._at(intent.path), intent.given.version):
            return Progress("taken")
        sight = await self._look(intent, intent.path)
        if sight.version == intent.given.version:
            return Progress("unsure", CHANGED_AS_TAKEN)
        return other_version(intent, sight)

    async def _finish(self, intent: Intent) -> Progress:
        backend, private, destination = self._backend, self._at(intent.private_path), intent.destination
        if destination is None:
            return Progress("done")
        published = path_of(destination)
        is_there, is_taken = await backend.exists(private), await backend.exists(published)
        if not is_there:
            if not is_taken:
                return Progress("gone")
        elif not is_taken and destination not in self._promised:
            self._promised.add(destination)
            await backend.publish(private, published, intent.given.version.size, marked=intent.watched)
        elif (
            await backend.is_published(private, published, marked=intent.watched) and destination not in self._promised
        ):
            self._promised.add(destination)
            await backend.remove(private)
        else:
            return Progress("taken", destination=await self._destination(intent, wait=True))
        version = await backend.version(published)
        return Progress("done", published=version and Fingerprint(version, intent.given.sha256))


def other_version(intent: Intent, sight: Sight) -> Progress:
    """Where there is a hash, the trigger may yet find it to be the same."""
    if sight.version is None:
        return Progress("gone")
    is_alike = sight.version.size == intent.given.version.size
    if is_alike and intent.given.sha256 and not (intent.is_folder or intent.file.root):
        return Progress("unsure", "its metadata has changed")
    return Progress("changed")
