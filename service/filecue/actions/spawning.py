"""Starting one job's processes. `os.posix_spawnp` would convert the whole environment and all signals for each."""

import ctypes
import os
from functools import cache

# A job that redirects its own output must still hold the lock. Shell scripts use the low numbers.
_LOCK_DESCRIPTOR = 63
# POSIX_SPAWN_SETPGROUP and POSIX_SPAWN_SETSIGDEF, on Linux and macOS.
_FLAGS = 0x2 | 0x4

_libc = ctypes.CDLL(None)
# Room for any C library's form of the attributes, the file actions or a set of signals.
_Opaque = ctypes.c_uint64 * 64


class Spawner:
    def __init__(self, cwd: str, environment: dict[str, str]) -> None:
        self._cwd, self._environment = os.fsencode(cwd), environment
        self._search_path: str | None = None
        self._pid = (ctypes.c_int * 1)()
        self._blocks: dict[tuple[str, ...], ctypes.Array[ctypes.c_char_p]] = {}

    def spawn(self, words: list[str], variables: dict[str, str], stdin: int, spool: int) -> int:
        """The id of a process that leads a new group. Raises OSError, and ValueError for what can never start."""
        if not words[0]:
            raise ValueError("the program's name is empty")
        arguments, block = _encoded(words), self._block(tuple(variables))
        block[: len(variables)] = [*_encoded([*map("=".join, variables.items())])]
        # The program is looked for on this process's PATH, from its folder, which may since have been made anew.
        search_path = variables.get("PATH", self._environment.get("PATH", os.defpath))
        if search_path != self._search_path:
            os.putenv("PATH", search_path)
            self._search_path = search_path
        os.chdir(self._cwd)
        os.dup2(stdin, 0)
        if error := _libc.posix_spawnp(
            self._pid, arguments[0], _copies(spool), _attributes(), _array(arguments), block
        ):
            raise OSError(error, os.strerror(error), words[0])
        pid: int = self._pid[0]
        return pid

    def _block(self, names: tuple[str, ...]) -> "ctypes.Array[ctypes.c_char_p]":
        """An environment that begins with a place for each of these."""
        if names not in self._blocks:
            inherited = [f"{name}={value}" for name, value in self._environment.items() if name not in names]
            self._blocks[names] = _array(_encoded([*names, *inherited]))
        return self._blocks[names]


def _encoded(texts: list[str]) -> list[bytes]:
    encoded = os.fsencode("\0".join(texts)).split(b"\0")
    if len(encoded) > len(texts):
        raise ValueError("embedded null byte")
    return encoded


def _array(texts: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(texts) + 1))(*texts)


@cache
def _attributes() -> object:
    """Python ignores SIGPIPE, and programs expect not to. Naming all signals spares the C library asking about each."""
    attributes, signals = _Opaque(), _Opaque()
    _libc.sigfillset(signals)
    _libc.posix_spawnattr_init(attributes)
    _libc.posix_spawnattr_setflags(attributes, _FLAGS)
    _libc.posix_spawnattr_setsigdefault(attributes, signals)
    return attributes


@cache
def _copies(spool: int) -> object:
    actions = _Opaque()
    _libc.posix_spawn_file_actions_init(actions)
    for number in 1, 2, _LOCK_DESCRIPTOR:
        if error := _libc.posix_spawn_file_actions_adddup2(actions, spool, number):
            raise OSError(error, os.strerror(error))
    return actions
