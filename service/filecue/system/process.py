"""Fitting the process for a long life as a service."""

import ctypes
import gc
import resource
from contextlib import suppress

_M_ARENA_MAX = -8
_DESCRIPTORS = 10_240


def tune() -> None:
    """After the imports, and before the first thread."""
    # What start-up has built lives for ever, and need not be searched for garbage again and again.
    gc.freeze()
    # A pass makes millions of short-lived tuples, none of them in a cycle.
    gc.set_threshold(20_000)
    _share_one_heap()
    _allow_many_descriptors()


def _share_one_heap() -> None:
    """glibc spreads threads over up to eight heaps a core, each of which stays as large as it has ever been."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def _allow_many_descriptors() -> None:
    """Each running job takes a few, and macOS starts a process with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
