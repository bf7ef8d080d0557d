"""The two steps of a claim or a disposal on a server. As on a local disk, each can be repeated after a crash."""

import os
from collections.abc import Awaitable, Callable
from itertools import chain

from filecue.rules import names
from filecue.rules.intents import Intent
from filecue.rules.places import path_of
from filecue.rules.values import Fingerprint, Sight, Version
from filecue.sources.protocol import SWAPPED, Progress, Unreachable
from filecue.sources.remote.backend import Backend, Denied, digest_of

_SECOND = 10**9


class _NameTaken(Exception):
    pass


class Mover:
    """For one batch of intents, which it takes side by side."""

    def __init__(
        self,
        root: str,
        backend: Backend,
        look: Callable[[str], Awaitable[Sight]],
        is_swapped: Callable[[], Awaitable[bool]],
    ) -> None:
        self._root = root
        self._backend = backend
        self._look_at = look
        self._is_swapped = is_swapped
        # The destinations that intents of this batch are about to use.
        self._promised: set[str] = set()

    async def step(self, intent: Intent) -> Progress:
        try:
            if intent.undo:
                await self._put_back(intent)
                return Progress("changed")
            progress = await (self._finish(intent) if intent.taken else self._take(intent))
            if progress.state == "gone":
                await self._check_absence()
            return progress
        except _NameTaken as taken:
            return Progress("waits", f"{taken} is still there")
        except (Denied, Unreachable) as error:
            return Progress("failed", str(error))

    async def _check_absence(self) -> None:
        if await self._is_swapped():
            raise Denied(SWAPPED)

    def _at(self, path: str) -> str:
        return f"{path_of(self._root)}/{path}"

    async def _age_of_twin(self, path: str, other: str) -> int | None:
        """By how many seconds the other is older, if it holds the same. Only a move that copies can leave two."""
        backend = self._backend
        if backend.renames:
            return None
        ours, theirs = await backend.version(path), await backend.version(other)
        if not (ours and theirs and ours.size == theirs.size):
            return None
        # A copy gets a new ETag under SSE-KMS, and if its original was uploaded in parts.
        if backend.is_copy(ours, theirs) or (
            await digest_of(backend, path, ours) == await digest_of(backend, other, theirs)
        ):
            return ours.mtime // _SECOND - theirs.mtime // _SECOND
        return None

    async def _has_copied_newer(self, intent: Intent, private: Version | None, present: Version | None) -> bool:
        """Whether the private file is a copy of the present one, rather than of one before it with the same bytes."""
        backend = self._backend
        if backend.renames or not (private and present) or backend.is_copy(private, intent.given.version):
            return False
        if backend.is_copy(private, present):
            return True
        return (await self._age_of_twin(self._at(intent.private_path), self._at(intent.path)) or 0) > 0

    async def _look(self, intent: Intent, path: str) -> Sight:
        sight = await self._look_at(path + "/" * intent.is_folder)
        if sight.problem:
            raise Denied(sight.problem)
        return sight

    async def _take(self, intent: Intent) -> Progress:
        backend, given = self._backend, intent.given
        private, sight = await self._look(intent, intent.private_path), await self._look(intent, intent.path)
        is_given = sight.version is not None and (
            given.matches(sight) if intent.is_folder else sight.version == given.version
        )
        if intent.kind == "delete" and not backend.renames:
            # A private copy would make it no safer. If it is absent, this step may have been taken before.
            if is_given and not await backend.remove(self._at(intent.path), given.version):
                return Progress("unsure", "it changed as it was being taken")
            return Progress("taken") if is_given or sight.absent else self._other_version(intent, sight)

        if private.absent:
            if not is_given:
                return Progress("gone") if sight.absent else self._other_version(intent, sight)
            try:
                await self._destination(intent, wait=True, promise=False)
                await backend.rename(self._at(intent.path), self._at(intent.private_path), given.version)
            except Denied as error:
                if not (await self._look(intent, intent.private_path)).absent:
                    raise
                again = await self._look(intent, intent.path)
                if again.absent:
                    return Progress("gone")
                return Progress("blocked", str(error)) if again == sight else self._other_version(intent, again)
            private = await self._look(intent, intent.private_path)
        elif is_given and not backend.renames:
            # The copy was made, and the crash came before the deletion.
            await backend.remove(self._at(intent.path), given.version)
        elif await self._has_copied_newer(intent, private.version, sight.version):
            # A newer version was copied, and the crash came before that was noticed.
            await backend.remove(self._at(intent.private_path))
            return self._other_version(intent, sight)

        # A copy has a new time, and perhaps a new ETag.
        is_same = private.version and (
            given.matches(private) if backend.renames else private.version.size == given.version.size
        )
        if not is_same:
            await self._put_back(intent)
            return Progress("unsure", "it changed as it was being taken")
        return Progress("taken", destination=await self._destination(intent, wait=False))

    def _other_version(self, intent: Intent, sight: Sight) -> Progress:
        """Where there is a hash, the trigger may yet find it to be the same."""
        is_alike = sight.version and sight.version.size == intent.given.version.size
        if is_alike and intent.given.sha256 and not (intent.is_folder or intent.file.root):
            return Progress("unsure", "its metadata has changed")
        return Progress("changed")

    async def _put_back(self, intent: Intent) -> None:
        backend, private = self._backend, self._at(intent.private_path)
        if not await backend.exists(private):
            return
        folder, name = names.split(intent.path)
        for candidate in (self._at(names.join(folder, each)) for each in chain([name], intent.stamped_names())):
            if not await backend.exists(candidate):
                await backend.rename(private, candidate)
                return
            if not backend.renames:
                # The original was never deleted, or it has been copied back already.
                is_original = await backend.version(candidate) == intent.given.version
                if is_original or await self._age_of_twin(private, candidate) is not None:
                    await backend.remove(private)
                    return

    async def _destination(self, intent: Intent, *, wait: bool, promise: bool = True) -> str | None:
        if intent.kind == "delete":
            return None
        target = os.path.dirname(f"{intent.folder}/{intent.keeps}" if intent.folder else f"{self._root}/{intent.path}")
        await self._backend.make_folders(path_of(target))
        plain = [names.split(intent.keeps)[1]] if intent.kind == "move" else []
        for name in chain(plain, intent.stamped_names()):
            destination = f"{target}/{name}"
            if intent.exact and not wait:
                return destination
            if not await self._backend.exists(path_of(destination)) and destination not in self._promised:
                self._promised.update([destination] if promise else [])
                return destination
            if intent.exact:
                raise _NameTaken(destination)
        raise AssertionError

    async def _finish(self, intent: Intent) -> Progress:
        backend, private, destination = self._backend, self._at(intent.private_path), intent.destination
        is_there = await backend.exists(private)
        if destination is None:
            if is_there:
                await (backend.remove_folder(private, with_all=True) if intent.is_folder else backend.remove(private))
            else:
                await self._check_absence()
            return Progress("done")
        published = path_of(destination)
        if not is_there and not await backend.exists(published):
            return Progress("gone")
        if is_there and (destination in self._promised or await backend.exists(published)):
            # Control files are often alike, and each must start its own run.
            may_be_ours = not (intent.exact or destination in self._promised)
            age = await self._age_of_twin(private, published) if may_be_ours else None
            # The copy was made, and the crash came before the deletion. An earlier file with that content is older.
            if age is None or age > 0 or destination in self._promised:
                return Progress("taken", destination=await self._destination(intent, wait=True))
            await backend.remove(private)
        elif is_there:
            if destination in self._promised:
                return Progress("taken", destination=await self._destination(intent, wait=True))
            self._promised.add(destination)
            await backend.make_folders(os.path.dirname(published))
            await backend.rename(private, published)
        version = intent.given.version if intent.is_folder else await backend.version(published)
        return Progress("done", published=version and Fingerprint(version, intent.given.sha256))
