"""The two steps of a claim or a disposal. Each can be repeated, from whatever state a crash has left.

Take: if it is bound for another file system, copy it there under a private name. Then rename the file to a
private name in its folder, and verify it there, where nobody can replace it.
Finish: delete it, or publish it under a name that is free.

A mover can freeze before any call, and wake when another has done its work and a new file has the old name. So what
is renamed is first a candidate, and only a verified one gets the private name that is deleted or published.
"""

import errno
import os
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain

from filecue.rules import names
from filecue.rules.intents import Intent
from filecue.rules.values import Fingerprint, Sight
from filecue.sources.local import copies, entries, subtrees, syscalls
from filecue.sources.local.content import version_of
from filecue.sources.local.entries import exists
from filecue.sources.local.looking import Looker
from filecue.sources.local.tree import NOT_THERE, Tree, describe, opened
from filecue.sources.protocol import NameTaken, Progress, lost_mount
from filecue.system.mounts import is_mounted, mount_of

# Added to the private name, in the source: until it has been verified, and once all that remains is to remove it.
_CANDIDATE, _SPENT = ".new", ".copied"


class Mover:
    def __init__(self, tree: Tree, looker: Looker, target_mounts: Collection[str]) -> None:
        self._tree = tree
        self._looker = looker
        self._target_mounts = target_mounts
        self._targets: dict[str, str] = {}

    def advance(self, intents: Sequence[Intent]) -> list[Progress]:
        # Links go first, while what they lead to is still in its place.
        order = sorted(intents, key=lambda intent: not os.path.islink(self._tree.real(intent.path)))
        by_id = {intent.id: self._step(intent) for intent in order}
        steps = [by_id[intent.id] for intent in intents]
        # What the store is about to record must not be undone by a power cut.
        synced: dict[str, str | None] = {}
        for number, (intent, step) in enumerate(zip(intents, steps, strict=True)):
            if step.state not in ("taken", "done") and not intent.undo:
                continue
            changed = intent.destination if step.state == "done" else None
            folder = os.path.dirname(changed or self._tree.real(intent.path))
            if folder not in synced:
                synced[folder] = _sync(folder)
            if problem := synced[folder]:
                steps[number] = Progress("failed", problem)
        return steps

    def _step(self, intent: Intent) -> Progress:
        try:
            if intent.undo:
                progress = self._undo(intent)
            else:
                progress = self._finish(intent) if intent.taken else self._take(intent)
        except NameTaken as taken:
            return Progress("waits", str(taken))
        except OSError as error:
            return Progress("failed", _explain(error))
        if intent.folder and (intent.undo or not intent.taken) and progress.state not in ("taken", "failed"):
            with suppress(OSError), opened(intent.target(self._tree.root)) as target:
                copies.discard(intent, target)
        return progress

    def _take(self, intent: Intent) -> Progress:
        suffix, sight = self._find_private(intent)
        # The rename changes ctime. If the last look before it wasn't ours, only a hash can stand in.
        doubtful = not sight.absent
        if sight.absent:
            checked = self._check_in_place(intent)
            renamed = checked if isinstance(checked, Progress) else self._make_candidate(intent, checked)
            if isinstance(renamed, Progress):
                if self._find_private(intent)[1].absent:
                    return renamed
                return Progress("failed", "another replica was moving it")
            suffix, doubtful = _CANDIDATE, not renamed
            sight = sight if intent.is_folder else self._looker.look(intent.private_path + suffix)
        elif sight.problem:
            return Progress("failed", sight.problem)

        path = _spelled(intent, intent.private_path + suffix)
        sight = self._looker.inspect(path, sight.version, doubtful and intent.given.sha256 is not None)
        if sight.problem:
            return Progress("failed", sight.problem)
        if sight.writing or not intent.given.matches(sight) or (suffix and not self._promote(intent)):
            self._put_back(intent, suffix)
            return Progress("unsure", "it changed as it was being taken")
        return Progress("taken", destination=self._free_destination(intent, wait=False))

    def _find_private(self, intent: Intent) -> tuple[str, Sight]:
        """What a try before this one has renamed. The candidate is looked for first, since it may be on its way."""
        candidate = self._looker.look(_spelled(intent, intent.private_path + _CANDIDATE), trusting=True)
        verified = self._looker.look(_spelled(intent, intent.private_path), trusting=True)
        return (_CANDIDATE, candidate) if verified.absent else ("", verified)

    def _promote(self, intent: Intent) -> bool:
        """False if another mover has taken the file, so that the candidate is a later one like it."""
        folder, private = self._tree.folder(names.split(intent.path)[0]), intent.private_name
        if exists(private, folder) or exists(private + _SPENT, folder):
            return False
        entries.rename(private + _CANDIDATE, private, folder)
        return True

    def _check_in_place(self, intent: Intent) -> Sight | Progress:
        """A look that shows it fit to be taken, with its destination made ready; or why it isn't."""
        given, present = intent.given, intent.file.present
        sight = self._looker.inspect(present, given.version, False)
        if sight.absent:
            return Progress("gone")
        if sight.version is None:
            return Progress("failed", sight.problem or "")
        if sight.version.size != given.version.size:
            return Progress("changed")
        if sight.writing:
            return Progress("unsure", "it is open for writing")
        if sight.version != given.version or intent.is_folder:
            # No trigger follows a folder's content or a working folder, so there the verdict falls here.
            if not (intent.is_folder or intent.file.root):
                return Progress("unsure", "its metadata has changed")
            if given.sha256 and not intent.is_folder:
                sight = self._looker.inspect(present, sight.version, True)
            if not given.matches(sight):
                return Progress("failed", sight.problem) if sight.problem else Progress("changed")
        try:
            self._free_destination(intent, wait=True)
            if intent.is_folder and intent.kind != "timestamp":
                self._check_removable(intent)
            if self._needs_copy(intent):
                copies.draft(intent, self._looker, _spelled(intent, intent.path), sight, self._prepare_target(intent))
        except OSError as error:
            return Progress("gone") if self._looker.look(present).absent else Progress("blocked", _explain(error))
        return sight

    def _check_removable(self, intent: Intent) -> None:
        """Another user's folder can be given its private name even if it can then be neither moved nor emptied."""
        path = self._tree.real(intent.path)
        if not os.access(path, os.W_OK) and os.lstat(path).st_uid != os.geteuid():
            raise PermissionError(errno.EACCES, "can't write to the folder", path)

    def _make_candidate(self, intent: Intent, sight: Sight) -> bool | Progress:
        """Says whether the file that was renamed is known to be the one that was seen."""
        folder, name = names.split(intent.path)
        descriptor, candidate = self._tree.folder(folder), intent.private_name + _CANDIDATE
        try:
            inode = os.lstat(name, dir_fd=descriptor)
            if not intent.is_folder and (version_of(inode) or self._looker.look(intent.path).version) != sight.version:
                return Progress("unsure", "its metadata has changed")
            descriptor = self._tree.folder(folder)
            syscalls.rename_aside(descriptor, name, candidate)
        except OSError as error:
            if exists(candidate, descriptor):
                raise
            # Someone else's claim may have won.
            return (
                Progress("gone")
                if self._looker.look(intent.file.present).absent
                else Progress("blocked", _explain(error))
            )
        # A rename may give a file a new inode number.
        return os.path.samestat(inode, os.lstat(candidate, dir_fd=descriptor))

    def _undo(self, intent: Intent) -> Progress:
        for suffix in (_CANDIDATE, ""):
            try:
                self._put_back(intent, suffix)
            except OSError as error:
                if error.errno not in NOT_THERE:
                    raise
                self._tree.check_absence(names.split(intent.path)[0])
        return Progress("changed")

    def _put_back(self, intent: Intent, suffix: str) -> None:
        folder, name = names.split(intent.path)
        descriptor = self._tree.folder(folder)
        # If a newer file has the name by now, this one stays beside it and is found as an arrival.
        for free in chain([name], intent.stamped_names()):
            with suppress(FileExistsError):
                return syscalls.rename_new(descriptor, intent.private_name + suffix, descriptor, free)
        return None

    def _needs_copy(self, intent: Intent) -> bool:
        """A link would lead nowhere from another folder, so what it leads to is copied too."""
        if intent.kind != "move":
            return False
        folder, name = names.split(intent.path)
        target, descriptor = self._prepare_target(intent), self._tree.folder(folder)
        is_elsewhere = (
            mount_of(target) != self._tree.mount(folder) or os.stat(target).st_dev != os.fstat(descriptor).st_dev
        )
        return is_elsewhere or stat.S_ISLNK(os.lstat(name, dir_fd=descriptor).st_mode)

    def _prepare_target(self, intent: Intent) -> str:
        """The folder that the file is bound for, with its links resolved, once it is fit to take it."""
        target = intent.target(self._tree.root)
        if target not in self._targets:
            real = os.path.realpath(target)
            if intent.kind == "move":
                for point in self._target_mounts:
                    if names.within(real, point) and not is_mounted(point):
                        raise OSError(errno.ENODEV, lost_mount(point))
                os.makedirs(real, exist_ok=True)
                if not os.access(real, os.W_OK | os.X_OK):
                    raise PermissionError(errno.EACCES, "can't write to the folder", target)
            self._targets[target] = real
        return self._targets[target]

    def _free_destination(self, intent: Intent, *, wait: bool) -> str | None:
        if intent.kind == "delete":
            return None
        target = self._prepare_target(intent)
        paths = (os.path.join(target, name) for name in intent.final_names())
        if intent.exact:
            path = next(paths)
            if wait and exists(path):
                raise NameTaken(path)
            return path
        own = self._tree.real(intent.path)
        return next(path for path in paths if path != own and not exists(path))

    def _finish(self, intent: Intent) -> Progress:
        self._prepare_target(intent)
        folder = names.split(intent.path)[0]
        try:
            descriptor = self._tree.folder(folder)
        except OSError as error:
            if error.errno not in NOT_THERE:
                raise
            self._tree.check_absence(folder)
            return Progress("gone")
        if not (exists(intent.private_name, descriptor) or exists(intent.private_name + _SPENT, descriptor)):
            self._tree.check_mounts(folder)
            if not (intent.destination and exists(intent.destination)):
                self._tree.check_absence(folder)
                return Progress("gone" if intent.destination else "done")
        elif intent.destination is None:
            self._delete(intent, descriptor)
        else:
            try:
                self._publish(intent, intent.destination)
            except FileExistsError:
                return Progress("taken", destination=self._free_destination(intent, wait=True))
        return Progress("done", published=self._published(intent))

    def _delete(self, intent: Intent, folder: int) -> None:
        private = intent.private_name
        # Half a folder under the private name would be put back by a mover that came to verify it.
        if intent.is_folder and exists(private, folder):
            entries.rename(private, private + _SPENT, folder)
        entries.remove(private + _SPENT * intent.is_folder, folder)

    def _published(self, intent: Intent) -> Fingerprint | None:
        with suppress(FileNotFoundError):
            if intent.is_folder and intent.claim:
                with opened(intent.destination or "") as folder:
                    version, digest, *_ = subtrees.survey(self._tree.call.beat, folder, lambda *_: False)
            else:
                status = os.stat(intent.destination or "")
                version, digest = intent.given.version if intent.is_folder else version_of(status), intent.given.sha256
            return version and Fingerprint(version, digest)
        return None

    def _publish(self, intent: Intent, destination: str) -> None:
        folder, private = names.split(intent.path)[0], intent.private_name
        target_path, name = os.path.split(destination)
        with opened(target_path) as target:
            if exists(private, self._tree.folder(folder)):
                if not copies.finalize(intent, target):
                    if self._rename_out(intent, target, name):
                        return
                    path = _spelled(intent, intent.private_path)
                    copies.draft(intent, self._looker, path, self._looker.look(path), target_path)
                    if not copies.finalize(intent, target):
                        raise OSError(errno.EAGAIN, "another replica has discarded its copy")
                # The original is given up only for a copy that a power cut leaves under its final name.
                syscalls.sync_folder(target)
                entries.rename(private, private + _SPENT, self._tree.folder(folder))
                syscalls.sync_folder(self._tree.folder(folder))
            copies.publish(intent, target, name)
            entries.remove(private + _SPENT, self._tree.folder(folder))

    def _rename_out(self, intent: Intent, target: int, name: str) -> bool:
        """False if it takes a copy: the draft has been discarded, or a union of disks refuses within one mount."""
        is_link = intent.kind == "move" and os.path.islink(self._tree.real(intent.private_path))
        if is_link and self._looker.look(intent.private_path).version:
            return False
        source = self._tree.folder(names.split(intent.path)[0])
        try:
            with entries.movable(intent.private_name, source, is_folder=intent.is_folder):
                syscalls.rename_new(source, intent.private_name, target, name)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            return False
        return True


def _spelled(intent: Intent, path: str) -> str:
    """As the looker takes it."""
    return f"{path}/" if intent.is_folder else path


def _sync(folder: str) -> str | None:
    try:
        with opened(folder) as descriptor:
            syscalls.sync_folder(descriptor)
    except FileNotFoundError:
        pass
    except OSError as error:
        return _explain(error)
    return None


def _explain(error: OSError) -> str:
    is_a_place = isinstance(error.filename, str) and error.filename.startswith("/")
    return f"{describe(error)}: {error.filename}" if is_a_place else describe(error)
