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
        self._file.write(b"".join(blobs))
        self._file.flush()
        self._size = bounds[-1]
        return bounds

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


class Unsorted:
    """The entries as they were listed. Sorting costs as much as listing, and isn't needed if they are as before."""

    def __init__(self, scratch: str | None) -> None:
        self._scratch = scratch
        self._spool = _Spool(scratch)
        self._bounds: list[array[int]] = []
        self.digest = 0

    def add(self, batches: list[Batch]) -> None:
        self.digest = hash((self.digest, *batches))
        self._bounds.append(self._spool.append([marshal.dumps(batches)]))

    def sort(self, beat: Callable[[], None]) -> list[Page]:
        spool, digests, parts = _Spool(self._scratch), [0] * names.SHARDS, []
        for bounds in self._bounds:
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
