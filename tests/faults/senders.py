"""Delivering files in the ways that real senders do, and keeping the record that the checker reads.

A delivery is a generator that yields how long it pauses.
"""

import hashlib
import json
import os
import time
from collections import defaultdict
from contextlib import suppress
from itertools import count

from tests.faults.lanes import LANES, SENT_TO, SETTLE, jobs_of


def _digest(content):
    return hashlib.sha256(content).hexdigest()


class Senders:
    def __init__(self, home, chance, backings=None):
        """`backings` are the folders behind the shares: a sender on another machine doesn't notice their outages."""
        self._home = home
        self._chance = chance
        self._backings = backings or {}
        self._ids = count(1)
        self._id_of = {}
        # By lane, the last few stems whose deliveries are complete.
        self._recent = defaultdict(list)
        self.delivered = 0

    def _real(self, path):
        top, _, rest = path.partition("/")
        return self._backings.get(top, self._home / top) / rest

    def prepare(self):
        for lane in LANES.values():
            self._real(lane.keys["path"]).mkdir(parents=True, exist_ok=True)
        for name in (name for name, lane in SENT_TO.items() if not lane.weight):
            list(self.deliver(name))

    def deliver(self, name=None):
        """To this lane, or to any."""
        name = name or self._chance.choices(list(SENT_TO), [lane.weight for lane in SENT_TO.values()])[0]
        lane, chance, number = LANES[name], self._chance, next(self._ids)
        source, recent = self._real(lane.keys["path"]), self._recent[name]
        is_listed = lane.keys.get("type") == "condition"
        stem = recent.pop(chance.randrange(len(recent))) if recent and chance.random() < 0.4 else None
        if stem and "deleted" in lane.keys.get("events", ()) and chance.random() < 0.3:
            return self._remove(source / f"{stem}.dat")
        is_again = stem and not is_listed and (lane.replaces or not any(source.glob(f"{stem}[._]*")))
        if not is_again:
            mood = "" if is_listed or chance.random() < 0.85 else "bad" if "on_failure" in lane.keys else "flaky"
            stem = f"{chance.choice(['', 'a/', 'a/b/']) if lane.keys.get('recursive') else ''}{number:06}{mood}"
        lead = f"{stem}.{'flag' if not lane.weight else 'dat'}"
        files = self._files(lane.shape, stem, lead, number)
        last = LANES[lane.feeds] if lane.feeds else lane
        self._id_of |= dict.fromkeys(map(_digest, files.values()), number)
        self._record(
            id=number,
            name=lead,
            digests=[_digest(content) for content in files.values()],
            jobs=jobs_of(name) + (jobs_of(lane.feeds) if lane.feeds else []),
            fails="bad" in stem,
            listed=is_listed,
            source=str(source),
            ends_in=(end := last.ends_in(fails="bad" in stem)) and str(self._real(end)),
        )
        for path, content in files.items():
            (source / path).parent.mkdir(parents=True, exist_ok=True)
            # Afar, only a done-file or a checksum can tell filecue that a file is still being written.
            is_known = not lane.is_remote or (lane.shape != "file" and path == lead)
            if is_known and not (is_again or is_listed) and chance.random() < 0.3:
                yield from self._write_slowly(source / path, content)
            else:
                self._rename_into_place(source / path, content, number)
            yield chance.choice([0, 0, 2 * SETTLE]) if len(files) > 1 else 0
        recent[:] = [*recent[-3:], stem]
        self.delivered += 1
        return None

    def _files(self, shape, stem, lead, number):
        """In the order of delivery."""
        paths = {
            "file": [lead],
            "set": [lead, f"{stem}_1.page", f"{stem}_2.page", f"{lead}.done"],
            "checksum": [lead],
            "folder": [f"{lead}/one", f"{lead}/sub/two", f"{lead}/complete"],
        }[shape]
        files = {}
        for path in paths:
            size = 100_000 if self._chance.random() < 0.01 else self._chance.randrange(1500)
            files[path] = f"delivery={number}\n# {path} {self._chance.randbytes(size).hex()}\n".encode()
        if shape == "checksum":
            # It comes first, so that nothing but its disagreeing holds back a file that is half there.
            files = {f"{lead}.sha256": f"{_digest(files[lead])}  {lead}\n".encode()} | files
        return files

    def _write_slowly(self, path, content):
        with path.open("xb", buffering=0) as file:
            file.write(content[: len(content) // 2])
            yield self._chance.uniform(0, 8 * SETTLE)
            file.write(content[len(content) // 2 :])

    def _rename_into_place(self, path, content, number):
        staged = path.with_name(".staged")
        staged.write_bytes(content)
        try:
            before = path.open("rb")
        except FileNotFoundError:
            return staged.rename(path)
        with before:
            earlier = self._id_of[_digest(before.read())]
            staged.rename(path)
            # Otherwise filecue took it away in between, and owes it its runs.
            if os.fstat(before.fileno()).st_nlink == 0:
                self._record(id=earlier, replaced=number)
        return None

    def _remove(self, path):
        with suppress(FileNotFoundError):
            self._record(id=self._id_of[_digest(path.read_bytes())], removed=True)
            path.unlink()

    def collect(self, age, done):
        """As the next system would, clear away what is this many seconds old and among the deliveries `done`."""
        lanes = [lane for lane in LANES.values() if not lane.feeds]
        ends = {lane.ends_in(fails=fails) for lane in lanes for fails in (False, "on_failure" in lane.keys)}
        for end in ends - {None}:
            for path in sorted(self._real(end).rglob("[0-9]*"), reverse=True):
                # filecue may move what is only passing through.
                with suppress(FileNotFoundError):
                    if path.suffix != ".flag" and path.stat().st_mtime < time.time() - age:
                        self._collect(path, done)

    def _collect(self, path, done):
        if path.is_dir():
            for child in path.iterdir():
                self._collect(child, done)
            with suppress(OSError):
                path.rmdir()
        elif (number := self._id_of.get(_digest(path.read_bytes()))) in done:
            self._record(id=number, collected=True)
            path.unlink()

    def _record(self, **line):
        with (self._home / "deliveries.jsonl").open("a") as journal:
            journal.write(json.dumps(line) + "\n")
