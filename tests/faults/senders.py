"""Delivering files in the ways that real senders do, and keeping their journal for the checker.

A delivery is a generator that yields how long it pauses. Most senders rename without fsync, and many deliver a name
again, some of them just when its run is queued, starts or ends.
"""

import os
import shutil
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from tests.faults import checker, journals, witness
from tests.faults.lanes import LANES, LOCAL_LANES, SETTLE, UNSENT, jobs_of
from tests.faults.witness import fingerprint
from tests.support.images import sync

# What a sender is still preparing has a name that begins like this.
STAGED = ".staged"
# How long a sender waits for the moment that it aims at.
_PATIENCE = 3.0
# On a server, each name with a multiple of this number gets large files. All have one size, so that nothing but their
# times and their bytes tell two versions apart.
_LARGE_EVERY = 13
_LARGE_BYTES = 1_200_000


@dataclass
class _Delivery:
    number: int
    lane: str
    stem: str
    source: Path
    # The name that its run goes by.
    lead: str
    # The content of each path, in the order of delivery.
    files: dict
    is_complete: bool = False

    @cached_property
    def digests(self):
        return [fingerprint(content) for content in self.files.values()]


class _Progress:
    """Follows the jobs' journal, to count how often attempts have begun and ended for each name."""

    def __init__(self, journal):
        self._journal = journal
        self._read = 0
        self._names = {}
        self._counts = Counter()

    def count(self, step, name):
        with suppress(FileNotFoundError), self._journal.open("rb") as journal:
            journal.seek(self._read)
            text = journal.read().rpartition(b"\n")[0]
            self._read += len(text)
            for line in journals.parse(text):
                if "began" in line:
                    self._names[line["run"]] = line["began"]
                    self._counts.update(("began", each) for each in line["began"])
                elif "succeeded" in line:
                    self._counts.update(("succeeded", each) for each in self._names.pop(line["run"], ()))
        return self._counts[step, name]


class Senders:
    def __init__(self, home, chance, backings=None, lanes=LOCAL_LANES, buckets=()):
        """`backings` are the folders behind the shares and servers, whose outages a sender there doesn't notice."""
        self._lanes = lanes
        self._buckets = buckets
        self._sent_to = {name: lane for name, lane in lanes.items() if name not in UNSENT}
        self._home = home
        self._chance = chance
        self._backings = backings or {}
        self._ids = count(1)
        self._id_of = {}
        self._progress = _Progress(home / journals.ATTEMPTS)
        # By lane, the last few stems that no sender is busy with.
        self._recent = defaultdict(list)
        # The senders on the machine whose power can be cut, and what they haven't synced.
        self._local_senders = []
        self._unsynced = {}
        # The deliveries that still lie on a server, and the ids of those that the last look there didn't find.
        self._on_servers = {}
        self._not_found = set()
        self.delivered = 0

    def _real(self, path):
        top, _, rest = path.partition("/")
        return self._backings.get(top, self._home / top) / rest

    def _bucket_of(self, path):
        return next((bucket for bucket in self._buckets if path.is_relative_to(bucket.root)), None)

    def prepare(self):
        for lane in self._lanes.values():
            source = self._real(lane.keys["path"])
            source.mkdir(parents=True, exist_ok=True)
            sync(source, source.parent)
        for name in (name for name, lane in self._sent_to.items() if not lane.weight):
            list(self.send(name, mood=LANES[name].only_mood, is_careful=True))

    def deliver(self, name=None):
        """Return the work of one sender, for this lane or for any."""
        name = name or self._chance.choices(list(self._sent_to), [lane.weight for lane in self._sent_to.values()])[0]
        sender = self._behave(name)
        if not LANES[name].is_remote:
            self._local_senders = [each for each in self._local_senders if each.gi_frame] + [sender]
        return sender

    def _behave(self, name):
        lane, chance, recent = LANES[name], self._chance, self._recent[name]
        if lane.is_listed:
            yield from self.send(name)
            return
        stem = recent.pop(chance.randrange(len(recent))) if recent and chance.random() < 0.3 else None
        if stem and "deleted" in lane.keys.get("events", ()) and chance.random() < 0.4:
            self._remove(self._real(lane.keys["path"]) / f"{stem}.dat")
            return
        if stem and not self._may_send_again(lane, stem):
            stem = None
        mood = chance.choice(lane.moods) if chance.random() < lane.moody else ""
        delivery = yield from self.send(name, stem, mood, is_careful=chance.random() < 0.1)
        if witness.mood_of(delivery.stem) == "early":
            yield from self.send_again_after_failure(delivery)
            return
        while chance.random() < 0.25:
            yield from self._await_a_moment(delivery.lead)
            if self._may_send_again(lane, delivery.stem):
                delivery = yield from self.send(name, delivery.stem)
        recent[:] = [*recent[-3:], delivery.stem]

    def _may_send_again(self, lane, stem):
        return not (lane.awaits_free_name and (self._real(lane.keys["path"]) / f"{stem}.dat").exists())

    def _await_a_moment(self, name):
        """Wait until the name's job begins, or ends and its disposal is due, or just for a while."""
        step = self._chance.choice(["began", "succeeded", None])
        if step:
            before = self._progress.count(step, name)
            yield from _until(lambda: self._progress.count(step, name) > before)
            yield self._chance.choice([0, self._chance.uniform(0, 0.03)])
        else:
            yield self._chance.uniform(0, self._chance.choice([3, 15]) * SETTLE)

    def send(self, name, stem=None, mood="", *, is_careful=False):
        """Make one delivery to a lane, under a new name or under `stem` again, and return it."""
        lane, chance, is_again = LANES[name], self._chance, stem is not None
        delivery = self._announce(name, stem, mood)
        source, files = delivery.source, delivery.files
        bucket = self._bucket_of(source)
        (source / delivery.lead).parent.mkdir(parents=True, exist_ok=True)
        if lane.shape == "folder" and is_again:
            self._swap_folder(delivery)
            files = {}
        elif lane.shape == "set" and is_again:
            # With the old done-file still there, half of the new set would pass for a whole one.
            self._withdraw(source / f"{delivery.lead}.done", delivery.number)
        for path, content in files.items():
            (source / path).parent.mkdir(parents=True, exist_ok=True)
            # Afar, only a done-file or a checksum can tell filecue that a file is still being written.
            is_known = not lane.is_remote or (lane.shape != "file" and path == delivery.lead)
            if bucket:
                self._swap_object(bucket, source / path, content, delivery.number)
            elif is_known and not (is_again or is_careful or lane.is_listed) and chance.random() < 0.3:
                yield from self._write_slowly(source / path, content)
            else:
                self._rename_into_place(source / path, content, delivery.number, is_careful=is_careful)
            yield chance.choice([0, 0, 2 * SETTLE]) if len(files) > 1 else 0
        delivery.is_complete = True
        if lane.server and lane.owns_files and not lane.is_read_once:
            self._on_servers[delivery.number] = delivery
        self.delivered += 1
        return delivery

    def _announce(self, name, stem, mood):
        """Make up a delivery, and record it before any of it can be seen."""
        lane, number = LANES[name], next(self._ids)
        folder = self._chance.choice(["", "a/", "a/b/"]) if lane.keys.get("recursive") else ""
        stem = stem or f"{folder}{number:06}{mood}"
        lead = f"{stem}.{'flag' if lane.is_listed and not lane.weight else 'dat'}"
        files = self._files(lane, stem, lead, number)
        delivery = _Delivery(number, name, stem, self._real(lane.keys["path"]), lead, files)
        fails = witness.mood_of(stem) in ("bad", "early")
        end = LANES[lane.feeds or name].ends_in(fails=fails)
        self._id_of |= dict.fromkeys(delivery.digests, number)
        self._record(
            id=number,
            name=lead,
            size=sum(map(len, files.values())) if lane.shape == "folder" else len(files[lead]),
            digests=delivery.digests,
            jobs=jobs_of(name) + (jobs_of(lane.feeds) if lane.feeds else []),
            fails=fails,
            listed=lane.is_listed,
            owned=lane.owns_files,
            blind=lane.is_remote,
            fetched=bool(lane.server),
            read_once=lane.is_read_once,
            loops=witness.mood_of(stem) == "changes" and not lane.owns_files,
            source=str(delivery.source),
            ends_in=end and str(self._real(end)),
        )
        if not lane.is_remote:
            self._unsynced[number] = delivery
        return delivery

    def _files(self, lane, stem, lead, number):
        """In the order of delivery."""
        paths = {
            "file": [lead],
            "set": [lead, f"{stem}_1.page", f"{stem}_2.page", f"{lead}.done"],
            "checksum": [lead],
            "folder": [f"{lead}/one", f"{lead}/sub/two", f"{lead}/complete"],
        }[lane.shape]
        files = {}
        for path in paths:
            size = 100_000 if self._chance.random() < 0.01 else self._chance.randrange(1500)
            files[path] = f"delivery={number}\n# {path} {self._chance.randbytes(size).hex()}\n".encode()
        if lane.has_large_files and int(journals.number_in(stem)) % _LARGE_EVERY == 0:
            files[paths[0]] = (files[paths[0]] + self._chance.randbytes(_LARGE_BYTES))[: _LARGE_BYTES - 1] + b"\n"
        if lane.shape == "checksum":
            # It comes first, so that nothing but its disagreeing holds back a file that is half there.
            files = {f"{lead}.sha256": f"{fingerprint(files[lead])}  {lead}\n".encode()} | files
        return files

    def _write_slowly(self, path, content):
        with path.open("xb", buffering=0) as file:
            file.write(content[: len(content) // 2])
            yield self._chance.uniform(0, 8 * SETTLE)
            file.write(content[len(content) // 2 :])

    def _rename_into_place(self, path, content, number, *, is_careful=False):
        staged = path.with_name(STAGED)
        staged.write_bytes(content)
        if is_careful:
            sync(staged)
        try:
            before = path.open("rb")
        except FileNotFoundError:
            staged.rename(path)
        else:
            with before:
                began = time.monotonic()
                staged.rename(path)
                # Otherwise filecue took it away in between, and owes it its runs.
                if os.fstat(before.fileno()).st_nlink == 0:
                    self._note_replacement(before.read(), number, began)
        if is_careful:
            sync(path.parent)
            delivery = self._unsynced.get(number)
            if delivery and len(delivery.files) == 1:
                del self._unsynced[number]

    def _withdraw(self, path, number):
        """Take back a file or a folder of an earlier delivery, if filecue hasn't taken it yet."""
        if bucket := self._bucket_of(path):
            self._swap_object(bucket, path, None, number)
            return
        withdrawn, began = path.with_name(f"{STAGED}-old"), time.monotonic()
        try:
            path.rename(withdrawn)
        except FileNotFoundError:
            return
        for file in withdrawn.rglob("*") if withdrawn.is_dir() else [withdrawn]:
            if file.is_file():
                self._note_replacement(file.read_bytes(), number, began)
        _delete(withdrawn)

    def _swap_object(self, bucket, path, content, number):
        began = time.monotonic()
        before = bucket.swap(path, content)
        if before:
            self._note_replacement(before, number, began)

    def _swap_folder(self, delivery):
        """A folder can't be renamed over another, so the old one is moved away an instant before."""
        staged = delivery.source / STAGED
        for path, content in delivery.files.items():
            file = staged / Path(path).relative_to(delivery.lead)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        self._withdraw(delivery.source / delivery.lead, delivery.number)
        staged.rename(delivery.source / delivery.lead)

    def _note_replacement(self, content, number, began):
        # What a power cut has left of a file is no delivery.
        earlier = self._id_of.get(fingerprint(content))
        if earlier:
            self._record(id=earlier, replaced=number, replaced_at=began)
            self._unsynced.pop(earlier, None)

    def send_again_after_failure(self, delivery):
        """Once a file has been moved to the folder for failures, deliver the same bytes again."""
        lane = LANES[delivery.lane]
        failed = self._real(lane.ends_in(fails=True))
        path = delivery.source / delivery.lead

        def has_failed():
            return (failed / delivery.lead).exists() and not path.exists()

        yield from _until(has_failed)
        if has_failed():
            good = self._real(lane.ends_in(fails=False))
            self._record(id=delivery.number, fails=False, ends_in=str(good), copy_in=str(failed))
            self._rename_into_place(path, delivery.files[delivery.lead], delivery.number, is_careful=True)

    def _remove(self, path):
        with suppress(FileNotFoundError):
            self._record(id=self._id_of[fingerprint(path.read_bytes())], removed=True)
            path.unlink()
            sync(path.parent)

    def look_for_originals(self):
        """Note the deliveries that have left their servers' sources and working folders, for the checker's timeline."""
        lanes = [LANES[name] for name in {delivery.lane for delivery in self._on_servers.values()}]
        folders = [lane.keys[key] for lane in lanes for key in ("path", "working_folder") if key in lane.keys]
        found = checker.files_on_disk(map(self._real, folders))
        not_found = {number for number, each in self._on_servers.items() if not found.keys() >= set(each.digests)}
        # One look can miss a file that is being renamed.
        for number in not_found & self._not_found:
            self._record(id=number, missed_at=time.monotonic())
            del self._on_servers[number]
        self._not_found = not_found

    def lose_power(self):
        """End the senders that work on the local disk, wherever they have got to."""
        for sender in self._local_senders:
            sender.close()

    def recover(self, folders):
        """After a power cut, give up the deliveries that are no longer whole, and clear their names in the sources."""
        disk = self._real("disk")

        def is_settled(path):
            """A copy to another disk that filecue hasn't finished is given up if its original has been damaged."""
            return checker.PRIVATE not in path or Path(path).is_relative_to(disk)

        found = {digest for digest, paths in checker.files_on_disk(folders).items() if any(map(is_settled, paths))}
        deliveries, self._unsynced = list(self._unsynced.values()), {}
        for delivery in deliveries:
            if not (delivery.is_complete and all(digest in found for digest in delivery.digests)):
                self._record(id=delivery.number, cut=True)
        # The cut may have brought back a file that had been replaced.
        records = journals.Journals(self._home).deliveries.values()
        standing = {each["id"] for each in records if not each.keys() & {"cut", "replaced", "removed"}}
        for delivery in deliveries:
            for path in (delivery.source / name for name in delivery.files):
                if path.is_file() and self._id_of.get(fingerprint(path.read_bytes())) not in standing:
                    path.unlink()
        for path in list(disk.rglob(f"{STAGED}*")):
            _delete(path)
        # On ext4 this commits the journal, with all of the above, so that the next cut undoes none of it.
        marker = disk / STAGED
        marker.touch()
        marker.unlink()
        sync(disk)

    def collect(self, age, done):
        """As the next system would, clear away what is this many seconds old and among the deliveries `done`."""
        lanes = [lane for lane in self._lanes.values() if lane.weight and not lane.feeds] + [LANES["second_stage"]]
        ends = {lane.ends_in(fails=fails) for lane in lanes for fails in (False, "on_failure" in lane.keys)}
        for end in ends - {None}:
            for path in sorted(self._real(end).rglob("[0-9]*"), reverse=True):
                # filecue may move what is only passing through.
                with suppress(FileNotFoundError):
                    is_visible = "/." not in str(path.relative_to(self._home))
                    if is_visible and path.suffix != ".flag" and path.stat().st_mtime < time.time() - age:
                        self._collect(path, done)

    def _collect(self, path, done):
        if path.is_dir():
            for child in path.iterdir():
                self._collect(child, done)
            with suppress(OSError):
                path.rmdir()
        elif (number := self._id_of.get(fingerprint(path.read_bytes()))) in done:
            self._record(id=number, collected=True)
            path.unlink()

    def _record(self, **line):
        journals.append(self._home / journals.DELIVERIES, **line)


def _until(condition):
    deadline = time.monotonic() + _PATIENCE
    while not condition() and time.monotonic() < deadline:
        yield 0.005


def _delete(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
