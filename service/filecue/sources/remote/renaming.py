"""Claims and disposal on a server that renames, and what takes the place of a rename that it refuses."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from filecue.rules import names
from filecue.rules.intents import Intent, PutBack
from filecue.rules.places import path_of
from filecue.rules.values import Fingerprint, Sight, Version
from filecue.sources.protocol import Progress
from filecue.sources.remote.backend import Changed, Denied, Refused, RenamingBackend, digest_of, together
from filecue.sources.remote.copies import Copy, Stage
from filecue.sources.remote.moving import CHANGED_AS_TAKEN, Mover, other_version

# An intent's last reason begins so once its target has refused the file. The next try goes by that.
_TARGET_REFUSES = "it can't be moved to its target: "
# The endings of private names: for a rename that is only tried, and for an original whose copy has been published.
_TRIAL = ".trial"
_KEPT = ".kept"


class RenamingMover(Mover):
    _backend: RenamingBackend

    def __init__(
        self,
        root: str,
        backend: RenamingBackend,
        look_in: Callable[[str, str], Awaitable[Sight]],
        contents: Callable[[str], Awaitable[dict[str, Version] | None]],
    ) -> None:
        """`look_in` looks at a path in the folder that has the given URL. `contents` lists all below a subfolder."""
        super().__init__(root, backend, lambda path: look_in(root, path))
        self._look_in = look_in
        self._contents = contents

    async def _take(self, intent: Intent) -> Progress:
        sight, held = await self._look_at_both_names(intent)
        if held.absent and intent.given.matches(sight):
            if progress := await self._take_from_its_place(intent, sight):
                return progress
        elif held.absent and (progress := await self._find_elsewhere(intent, sight)):
            return progress
        if not await self._holds_the_given(intent):
            await self._put_back(intent)
            return Progress("unsure", CHANGED_AS_TAKEN)
        if not await self._has_given_content(intent, self._at(intent.private_path)):
            await self._put_back(intent)
            return Progress("changed")
        # A writer may still have it open.
        return Progress("taken", destination=await self._destination(intent, wait=False), blind=True)

    async def _take_from_its_place(self, intent: Intent, sight: Sight) -> Progress | None:
        """Return None once it has its private name. Otherwise return how the step has ended."""
        path, private = self._at(intent.path), self._at(intent.private_path)
        copy, was_refused = self._copy_of(intent), _was_refused_by_target(intent)
        try:
            await self._prepare_target(intent)
            if was_refused and await self._take_by_way_of_target(intent, copy):
                return None
            try:
                await self._backend.take(path, private, intent.given.version)
            except Refused as refusal:
                if intent.is_folder or await self._look_at_both_names(intent) != (sight, Sight()):
                    raise
                return await self._take_without_rename(intent, copy, sight, refusal)
        except Denied as error:
            again, held = await self._look_at_both_names(intent)
            if held.absent and again == sight:
                return Progress("blocked", _TARGET_REFUSES * was_refused + str(error), wasted=copy.bytes_written)
            if not held.absent or not isinstance(error, Refused):
                raise
            return await self._find_elsewhere(intent, again)
        return None

    async def _take_by_way_of_target(self, intent: Intent, copy: Copy) -> bool:
        """Leave a file in its place until its target has been seen to take it. Say whether it has been taken.

        If it has not, a whole copy is in the target. Raises Denied if the target takes neither.
        """
        path, trial = self._at(intent.path), self._stem_in_target(intent) + _TRIAL
        try:
            await self._backend.rename(path, trial)
        except Refused:
            if await copy.stage() is not Stage.WHOLE:
                await copy.make(path, intent.given.version)
            return False
        await self._backend.rename(trial, self._at(intent.private_path))
        return True

    async def _take_without_rename(self, intent: Intent, copy: Copy, sight: Sight, refusal: Refused) -> Progress:
        """Delete the file in its place just after a last look, and for a move only once it has a whole copy."""
        path, is_move = self._at(intent.path), intent.kind != "delete"
        if not await self._has_given_content(intent, path):
            return Progress("changed")
        try:
            if is_move and await copy.stage() is not Stage.WHOLE:
                await copy.make(path, intent.given.version)
            again = await self._look(intent, intent.path)
            if again == sight:
                await self._backend.remove(path)
        except Refused as error:
            if is_move and await self._look(intent, intent.path) == sight:
                with suppress(Denied):
                    await copy.discard()
            raise Refused(f"{refusal}; and {error}") from None
        if again != sight and not (is_move and again.absent):
            await self._discard_copy(intent)
            return other_version(intent, again)
        self._backend.note_refused_rename(into_target=False)
        return Progress("taken", destination=await self._destination(intent, wait=False))

    async def _find_elsewhere(self, intent: Intent, sight: Sight) -> Progress | None:
        """Go on with a file that has neither of its names, if an earlier try has left it or its copy somewhere.

        Return None once it has its private name.
        """
        try:
            if await self._end_trial(intent):
                return None
            if intent.kind != "delete" and await self._copy_of(intent).stage() is Stage.WHOLE:
                return Progress("taken", destination=await self._destination(intent, wait=False))
            await self._discard_copy(intent)
        except Refused:
            # A target that can't be looked into must not hold up the next delivery.
            if sight.absent:
                raise
        return other_version(intent, sight)

    async def _end_trial(self, intent: Intent) -> bool:
        """Give a file its private name if a crash has left it under the name of a trial. Say whether it had one."""
        private = self._at(intent.private_path)
        for stem in {private, private if intent.kind == "delete" else self._stem_in_target(intent)}:
            if await self._backend.exists(stem + _TRIAL):
                try:
                    await self._backend.rename(stem + _TRIAL, private)
                except Refused as error:
                    raise Denied(f"it lies at {stem + _TRIAL}: {error}") from None
                return True
        return False

    async def _holds_the_given(self, intent: Intent) -> bool:
        """Check the file that has the private name, by all that the server's renames leave alone."""
        backend, given, private = self._backend, intent.given, self._at(intent.private_path)
        held = await self._look(intent, intent.private_path)
        if given.matches(held):
            return True
        if not backend.rename_changes_time and held.version and held.version.size == given.version.size:
            await backend.try_renaming(private, private + _TRIAL)
            held = await self._look(intent, intent.private_path)
        return backend.rename_changes_time and held.version is not None and held.version.size == given.version.size

    async def _has_given_content(self, intent: Intent, path: str) -> bool:
        """Let the trigger's hash, if it has one, stand in for a time that the server doesn't state."""
        given = intent.given
        if given.version.has_mtime or intent.is_folder or not given.sha256:
            return True
        try:
            return await digest_of(self._backend, path, given.version) == given.sha256
        except Changed:
            return False
        except Refused:
            # A mailbox gives a file only once.
            return True

    async def _put_back(self, intent: Intent) -> None:
        if await self._backend.exists(self._at(intent.private_path)) or await self._end_trial(intent):
            with suppress(Refused):
                await self._discard_copy(intent)
            await super()._put_back(intent)
        elif intent.kind != "delete":
            await self._put_copy_back(intent)

    async def _put_copy_back(self, intent: Intent) -> None:
        """Restore a file that was deleted in its place."""
        copy = self._copy_of(intent)
        stage = await copy.stage()
        is_deleted = stage is Stage.WHOLE and not intent.given.matches(await self._look(intent, intent.path))
        if is_deleted or stage is Stage.PUBLISHING:
            for candidate in self._paths_to_go_back_to(intent):
                is_taken = await self._backend.exists(candidate)
                if stage is Stage.PUBLISHING and (not is_taken or await copy.starts_with(candidate)):
                    await copy.take_back(candidate)
                    is_taken = False
                if not is_taken:
                    await copy.publish(candidate)
                    break
        await copy.discard()

    async def _finish(self, intent: Intent) -> Progress:
        if intent.destination is None:
            return await self._delete_held(intent)
        copy = self._copy_of(intent)
        try:
            return await self._publish(intent, intent.destination, copy)
        except Refused as error:
            return await self._give_up(intent, copy, _TARGET_REFUSES + str(error))

    async def _delete_held(self, intent: Intent) -> Progress:
        if not await self._backend.exists(self._at(intent.private_path)):
            self._missing.add(intent.id)
        elif intent.lingers:
            return await self._kept_as(intent, intent.private_path, Progress("done"))
        else:
            await self._remove_held(intent)
        return Progress("done")

    async def _publish(self, intent: Intent, destination: str, copy: Copy) -> Progress:
        backend, private, published = self._backend, self._at(intent.private_path), path_of(destination)
        stage = await copy.stage()
        if stage is Stage.PUBLISHED:
            return await self._end_copy(intent, copy)
        if stage is Stage.PUBLISHING:
            await copy.take_back(published)
            stage = Stage.WHOLE
        is_held, is_taken = await together(map(backend.exists, (private, published)))
        if not is_held and stage is not Stage.WHOLE:
            return await self._trace(intent, is_published=is_taken)
        await self._make_folders(names.split(published)[0])
        is_doubled = is_taken and await backend.is_published(private, published, marked=False)
        if destination in self._promised or (is_taken and not is_doubled):
            return Progress("taken", destination=await self._destination(intent, wait=True))
        self._promised.add(destination)
        if is_doubled:
            await backend.remove(private)
            return await self._published(intent)
        if stage is not Stage.WHOLE:
            if stage is Stage.PARTIAL:
                await copy.discard()
            if await self._rename_or_copy(intent, published, copy):
                return await self._published(intent)
        await copy.publish(published)
        return await self._end_copy(intent, copy)

    async def _rename_or_copy(self, intent: Intent, published: str, copy: Copy) -> bool:
        """Say whether it has been renamed. Otherwise a whole copy of it is in its target."""
        backend, private = self._backend, self._at(intent.private_path)
        try:
            await backend.publish(private, published, intent.given.version.size)
        except Refused as refusal:
            if await backend.exists(published) or not await backend.exists(private):
                # Someone else has been quicker, which the next try will see.
                raise Denied(str(refusal)) from None
            try:
                await copy.make(private)
            except Refused as error:
                raise Refused(f"{refusal}; and {error}") from None
            backend.note_refused_rename(into_target=True)
            return False
        return True

    async def _end_copy(self, intent: Intent, copy: Copy) -> Progress:
        """Let the original go, now that its copy has been published. A writer may add to it, so it can linger."""
        private = self._at(intent.private_path)
        try:
            if await self._backend.exists(private):
                if intent.lingers:
                    await self._backend.rename(private, private + _KEPT)
                else:
                    await self._remove_held(intent)
            await copy.discard()
        except Refused as error:
            raise Denied(f"its copy has been published, but {error}") from None
        return await self._trace(intent, is_published=True)

    async def _trace(self, intent: Intent, *, is_published: bool) -> Progress:
        """Find out how the move has ended for a file that no longer has its private name."""
        if intent.lingers and await self._backend.exists(self._at(intent.private_path + _KEPT)):
            return await self._kept_as(intent, intent.private_path + _KEPT, await self._published(intent))
        if _was_refused_by_target(intent) and not is_published:
            sight = await self._look(intent, intent.path)
            if intent.given.matches(sight):
                return Progress("blocked", intent.reason or "", put_back=await self._as_put_back(intent))
        return await self._published(intent) if is_published else Progress("gone")

    async def _give_up(self, intent: Intent, copy: Copy, reason: str) -> Progress:
        """Give a file its name back when its target has refused it twice. The move is then tried again from there."""
        backend, path, private = self._backend, self._at(intent.path), self._at(intent.private_path)
        failed = Progress("failed", reason, wasted=copy.bytes_written)
        if not _was_refused_by_target(intent) or not await backend.exists(private) or await backend.exists(path):
            return failed
        with suppress(Refused):
            if await copy.stage() in (Stage.PUBLISHING, Stage.PUBLISHED):
                return failed
            await copy.discard()
        await backend.rename(private, path)
        return failed._replace(state="blocked", put_back=await self._as_put_back(intent))

    async def _as_put_back(self, intent: Intent) -> PutBack:
        """Describe what has its own name again. If it has grown meanwhile, it stays another version than the given."""
        given, sight = intent.given, await self._look(intent, intent.path)
        if self._backend.rename_changes_time and sight.version and sight.version.size == given.version.size:
            given = Fingerprint(sight.version, sight.sha256 or given.sha256)
        if not intent.is_folder:
            return PutBack(given, {intent.path: given.version})
        files = await self._contents(intent.path) or {}
        return PutBack(given, {f"{intent.path}/{path}": version for path, version in files.items()})

    async def _published(self, intent: Intent) -> Progress:
        if intent.is_folder and not intent.claim:
            return Progress("done", published=intent.given)
        sight = await self._look_in(*intent.published_as)
        if sight.problem:
            raise Denied(sight.problem)
        published = sight.version and Fingerprint(sight.version, intent.given.sha256)
        if intent.is_folder:
            # Its files may have new times, which its job must find.
            is_alike = sight.version is not None and sight.version.size == intent.given.version.size
            published = Fingerprint(sight.version, sight.sha256) if sight.version and is_alike else intent.given
        return Progress("done", published=published, renamed_as=self._as_renamed(intent, sight))

    async def _kept_as(self, intent: Intent, path: str, done: Progress) -> Progress:
        renamed = None
        if self._backend.rename_changes_time:
            renamed = self._as_renamed(intent, await self._look(intent, path))
        return done._replace(kept=path + "/" * intent.is_folder, renamed_as=renamed)

    def _as_renamed(self, intent: Intent, sight: Sight) -> Version | None:
        """Return the given version with the time that it has now, if renames change that."""
        if self._backend.rename_changes_time and sight.version:
            return intent.given.version._replace(mtime=sight.version.mtime)
        return None

    async def _remove_held(self, intent: Intent) -> None:
        private = self._at(intent.private_path)
        if intent.is_folder:
            await self._backend.remove_folder(private, with_all=True)
        else:
            await self._backend.remove(private)

    def _stem_in_target(self, intent: Intent) -> str:
        return f"{path_of(intent.target(self._root))}/{intent.private_name}"

    def _copy_of(self, intent: Intent) -> Copy:
        return Copy(self._backend, self._stem_in_target(intent), is_folder=intent.is_folder)

    async def _discard_copy(self, intent: Intent) -> None:
        if intent.kind != "delete":
            await self._copy_of(intent).discard()


def _was_refused_by_target(intent: Intent) -> bool:
    return (intent.reason or "").startswith(_TARGET_REFUSES)
