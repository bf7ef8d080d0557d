"""The listing of a huge folder, which is kept out of memory and compared shard by shard."""

import marshal
import tempfile
import weakref
from array import array
from collections.abc import Callable
from functools import partial
from itertools import accumulate

from filecue.rules import names
from filecue.rules.values import Triple
from filecue.sources.local import versions
from filecue.sources.local.versions import Batch
from filecue.sources.protocol import Page


class _Spool:
    def __init__(self, scratch: str | None) -> None:
        self._file = tempfile.SpooledTemporaryFile(2 * 1024**2, dir=scratch)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size = 0

    def append(self, blobs: list[bytes]) -> "array[int]":
        """Returns where each of them begins, and where the last ends."""
        bounds = array("q", accumulate(map(len, blobs), initial=self._size))
        self._file.seek(self._size)
        self._file.write(b"".join(blobs))
        self._file.flush()
        self._size = bounds[-1]
        return bounds

    def cut(self, size: int) -> None:
        self._file.truncate(size)
        self._size = size

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


class HugeFolder:
    """Its entries in the order of its listing. What the next listing repeats is neither written nor sorted again."""

    def __init__(self, scratch: str | None) -> None:
        self._scratch = scratch
        self._spool = _Spool(scratch)
        # For each call of `add`: a digest, and the bounds in the spool.
        self._parts: list[tuple[int, array[int]]] = []
        self._added = 0
        self._pages: list[Page] = []

    def add(self, batches: list[Batch]) -> None:
        digest = hash(tuple(batches))
        if self._added == len(self._parts) or self._parts[self._added][0] != digest:
            self._drop_the_rest()
            self._parts.append((digest, self._spool.append([marshal.dumps(batches)])))
        self._added += 1

    def finish(self, beat: Callable[[], None]) -> list[Page]:
        """Ends a listing. The next `add` begins another."""
        if self._added < len(self._parts):
            self._drop_the_rest()
        self._added, self._pages = 0, self._pages or self._sort(beat)
        return self._pages

    def _drop_the_rest(self) -> None:
        self._pages = []
        if self._added < len(self._parts):
            self._spool.cut(self._parts[self._added][1][0])
            del self._parts[self._added :]

    def _sort(self, beat: Callable[[], None]) -> list[Page]:
        spool, digests, parts = _Spool(self._scratch), [0] * names.SHARDS, []
        for _, bounds in self._parts:
            beat()
            entries = versions.entries(marshal.loads(self._spool.read(*bounds)))
            shards = names.by_shard(list(entries), entries.values())
            # A sum, because entries fall into other batches when one is added before them.
            digests = [digest + sum(map(hash, shard)) for digest, shard in zip(digests, shards, strict=True)]
            parts.append(spool.append(list(map(marshal.dumps, shards))))
        return [Page(shard, digest, partial(_load, spool, parts, shard)) for shard, digest in enumerate(digests)]


def _load(spool: _Spool, parts: "list[array[int]]", shard: int) -> dict[str, Triple]:
    entries: dict[str, Triple] = {}
    for bounds in parts:
        entries.update(marshal.loads(spool.read(*bounds[shard : shard + 2])))
    return entries
