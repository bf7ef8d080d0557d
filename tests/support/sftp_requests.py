"""The server's side of version 3 of SFTP, written at the level of packets so that it can get any detail wrong.

It shares no code with the service's client. `odd_sftp.ODDITIES` says what each oddity does.
"""

import asyncio
import errno
import os
import stat
import struct
import time
from dataclasses import dataclass
from itertools import count

import asyncssh
from asyncssh.packet import SSHPacket, String, UInt32, UInt64

INIT, VERSION = 1, 2
STATUS, HANDLE, DATA, NAME, ATTRS, EXTENDED_REPLY = 101, 102, 103, 104, 105, 201
OK, END, NO_SUCH_FILE, PERMISSION_DENIED, FAILURE, UNSUPPORTED = 0, 1, 2, 3, 4, 8
REQUESTS = {
    3: "open",
    4: "close",
    5: "read",
    6: "write",
    7: "lstat",
    8: "fstat",
    9: "setstat",
    11: "opendir",
    12: "readdir",
    13: "remove",
    14: "mkdir",
    15: "rmdir",
    17: "stat",
    18: "rename",
    19: "readlink",
    200: "statvfs",
}
_MESSAGES = {OK: "Success", END: "End of file", NO_SUCH_FILE: "No such file", PERMISSION_DENIED: "Permission denied"}
_OPEN_FLAGS = {0x02: os.O_WRONLY, 0x08: os.O_CREAT, 0x10: os.O_TRUNC, 0x20: os.O_EXCL}
_NAMES_IN_A_PACKET = 100


class Status(Exception):
    """Ends a request with this status code."""


@dataclass
class OpenFile:
    path: str
    descriptor: int
    position: int = 0
    has_ended: bool = False
    is_used_up: bool = False


@dataclass
class OpenFolder:
    path: str
    names: list[str]


class Session(asyncssh.SSHServerSession):
    """Answers the requests of one client, in their order. `server` is an `OddSftp`."""

    def __init__(self, server):
        self._server = server
        self._oddities = server.oddities
        self._received = bytearray()
        self._handles = {}
        self._numbers = count()
        self._is_busy = False
        self._idle_timer = None

    def connection_made(self, channel):
        self._channel = channel

    def subsystem_requested(self, subsystem):
        return subsystem == "sftp"

    def connection_lost(self, error):
        for each in self._handles.values():
            if isinstance(each, OpenFile):
                os.close(each.descriptor)
        self._handles.clear()

    def data_received(self, data, datatype):
        self._received += data
        while len(self._received) >= (end := 4 + int.from_bytes(self._received[:4])):
            packet = SSHPacket(bytes(self._received[4:end]))
            del self._received[:end]
            self._take_in(packet)
        if "idle_disconnects" in self._oddities:
            if self._idle_timer:
                self._idle_timer.cancel()
            self._idle_timer = asyncio.get_running_loop().call_later(0.5, self._channel.close)

    def _take_in(self, packet):
        kind = packet.get_byte()
        if kind == INIT:
            extensions = b"" if "no_statvfs" in self._oddities else String("statvfs@openssh.com") + String("2")
            if "login_script_prints" in self._oddities:
                self._channel.write(b"Welcome to the exchange.\n")
            self._send(bytes([VERSION]) + UInt32(3) + extensions)
            return
        if self._is_busy:
            self._channel.get_extra_info("connection").abort()
            return
        number, request = packet.get_uint32(), REQUESTS.get(kind, "unknown")
        if request == "statvfs" and packet.get_string() != b"statvfs@openssh.com":
            request = "unknown"
        subject = packet.get_string()
        opened = self._handles.get(subject)
        path = opened.path if opened else os.fsdecode(subject)
        name = os.path.relpath(path, self._server.root)
        self._server.requests[request] += 1
        mishap = self._server.mishap(request, name)
        if mishap == "hang":
            return
        if mishap == "cut":
            self._channel.get_extra_info("connection").abort()
            return
        kind, body = self._status(FAILURE) if mishap == "fail" else self._answer(request, subject, packet)
        if mishap == "cut after":
            self._channel.get_extra_info("connection").abort()
            return
        answer = bytes([kind]) + UInt32(number) + body
        if "one_request_at_a_time" in self._oddities:
            self._is_busy = True
            asyncio.get_running_loop().call_later(0.001, self._send, answer)
        elif "answers_out_of_order" in self._oddities and number % 3 == 0:
            asyncio.get_running_loop().call_later(0.003, self._send, answer)
        else:
            self._send(answer)

    def _send(self, packet):
        self._is_busy = False
        if not self._channel.is_closing():
            self._channel.write(String(packet))

    def _answer(self, request, subject, packet):
        try:
            if request == "unknown":
                raise Status(UNSUPPORTED)
            if f"no_{request}" in self._oddities:
                raise Status(UNSUPPORTED if request in ("lstat", "stat", "statvfs") else PERMISSION_DENIED)
            if request in ("stat", "lstat") and "denies_stat" in self._oddities:
                raise Status(PERMISSION_DENIED)
            if request in ("stat", "lstat") and "no_stat_of_folders" in self._oddities and os.path.isdir(subject):
                raise Status(NO_SUCH_FILE)
            if request == "close":
                target = self._handles.pop(subject)
            elif request in ("read", "write", "fstat", "readdir"):
                target = self._handles[subject]
            else:
                target = os.fsdecode(subject)
            return getattr(self, f"_{request}")(target, packet) or self._status(OK)
        except Status as status:
            return self._status(*status.args)
        except (FileNotFoundError, NotADirectoryError):
            if "failure_for_missing" in self._oddities:
                return self._status(FAILURE)
            return self._status(PERMISSION_DENIED if "denied_for_missing" in self._oddities else NO_SUCH_FILE)
        except (OSError, KeyError):
            return self._status(FAILURE)

    def _status(self, code):
        if "bare_status" in self._oddities:
            return STATUS, UInt32(code)
        return STATUS, UInt32(code) + String(_MESSAGES.get(code, "Failure")) + String("")

    def _check_room_for_a_handle(self):
        if "few_handles" in self._oddities and len(self._handles) >= 2:
            raise Status(FAILURE)

    def _new_handle(self, opened):
        handle = b"\0%d" % next(self._numbers)
        self._handles[handle] = opened
        return HANDLE, String(handle)

    def _open(self, path, packet):
        self._check_room_for_a_handle()
        wanted = packet.get_uint32()
        flags = sum(flag for bit, flag in _OPEN_FLAGS.items() if wanted & bit)
        mode = asyncssh.SFTPAttrs.decode(packet, 3).permissions or 0o666
        if flags and "no_upload" in self._oddities:
            raise Status(PERMISSION_DENIED)
        name = os.path.relpath(path, self._server.root)
        if "one_open_file" in self._oddities and any(isinstance(each, OpenFile) for each in self._handles.values()):
            raise Status(PERMISSION_DENIED)
        if not flags and "read_once_stays_listed" in self._oddities and self._is_used_up(path):
            raise Status(PERMISSION_DENIED)
        descriptor = os.open(path, flags, mode)
        if not flags:
            self._server.opened[name] += 1
            if "read_once_on_open" in self._oddities:
                os.unlink(path)
        return self._new_handle(OpenFile(path, descriptor))

    def _is_used_up(self, path):
        found = os.stat(path)
        return (found.st_ino, found.st_mtime_ns) in self._server.used_up

    def _close(self, opened, packet):
        if isinstance(opened, OpenFolder):
            return
        found = os.fstat(opened.descriptor)
        os.close(opened.descriptor)
        if opened.has_ended:
            self._server.used_up.add((found.st_ino, found.st_mtime_ns))
            if "read_once" in self._oddities:
                os.unlink(opened.path)

    def _read(self, file, packet):
        offset, length = packet.get_uint64(), packet.get_uint32()
        if "ignores_offsets" in self._oddities:
            offset = file.position
        if "no_seek" in self._oddities and offset != file.position:
            raise Status(UNSUPPORTED)
        if "small_packets" in self._oddities and length > 8192:
            raise Status(FAILURE)
        if "short_reads" in self._oddities:
            # As if from a buffer that is filled in pieces of this size.
            length = min(length, 50_000 - offset % 50_000)
        data = os.pread(file.descriptor, min(length, 255 * 1024), offset)
        file.position = offset + len(data)
        file.has_ended |= file.position >= os.fstat(file.descriptor).st_size
        self._server.served[os.path.relpath(file.path, self._server.root)] += len(data)
        if not data and "read_once_at_end" in self._oddities and not file.is_used_up:
            file.is_used_up = True
            os.unlink(file.path)
        if not data and "empty_data_at_end" not in self._oddities:
            raise Status(FAILURE if "failure_at_end" in self._oddities else END)
        return DATA, String(data)

    def _write(self, file, packet):
        offset, data = packet.get_uint64(), packet.get_string()
        if "spoils_uploads" in self._oddities:
            data = bytes(len(data))
        os.pwrite(file.descriptor, data, offset)

    def _lstat(self, path, packet):
        return ATTRS, self._attributes(os.lstat(path), "path")

    def _stat(self, path, packet):
        return ATTRS, self._attributes(os.stat(path), "path")

    def _fstat(self, file, packet):
        return ATTRS, self._attributes(os.fstat(file.descriptor), "handle")

    def _setstat(self, path, packet):
        attributes = asyncssh.SFTPAttrs.decode(packet, 3)
        if attributes.permissions is not None:
            os.chmod(path, stat.S_IMODE(attributes.permissions))
        if attributes.mtime is not None:
            os.utime(path, (attributes.atime, attributes.mtime))

    def _opendir(self, path, packet):
        self._check_room_for_a_handle()
        names = [".", "..", *os.listdir(path)]
        return self._new_handle(OpenFolder(path, names * (2 if "duplicate_names" in self._oddities else 1)))

    def _readdir(self, folder, packet):
        entries = []
        while folder.names and len(entries) < _NAMES_IN_A_PACKET:
            name = folder.names.pop()
            try:
                found = os.lstat(f"{folder.path}/{name}")
            except FileNotFoundError:
                continue
            line = self._long_name(name, found)
            if "lists_paths" in self._oddities:
                name = f"{folder.path}/{name}"
            entries.append(String(os.fsencode(name)) + String(os.fsencode(line)) + self._attributes(found, "listing"))
        if not entries and "repeats_listing" in self._oddities:
            folder.names = [".", "..", *os.listdir(folder.path)]
            return self._readdir(folder, packet)
        if not entries and "no_end_of_listing" not in self._oddities:
            raise Status(END)
        return NAME, UInt32(len(entries)) + b"".join(entries)

    def _long_name(self, name, found):
        if "no_long_names" in self._oddities:
            return name
        size = self._stated_size(found, "listing") or 0
        date = time.strftime("%b %d %H:%M", time.gmtime(found.st_mtime))
        return f"{stat.filemode(found.st_mode)} {found.st_nlink:4} owner    group    {size:8} {date} {name}"

    def _remove(self, path, packet):
        os.unlink(path)

    def _readlink(self, path, packet):
        return NAME, UInt32(1) + String(os.fsencode(os.readlink(path))) * 2 + UInt32(0)

    def _mkdir(self, path, packet):
        os.mkdir(path)

    def _rmdir(self, path, packet):
        os.rmdir(path)

    def _rename(self, old, packet):
        new = os.fsdecode(packet.get_string())
        os.lstat(old)
        if "folders_are_file_systems" in self._oddities and os.path.dirname(old) != os.path.dirname(new):
            raise OSError(errno.EXDEV, "")
        if os.path.lexists(new) and "rename_overwrites" not in self._oddities:
            raise Status(FAILURE)
        os.rename(old, new)
        if "rename_touches" in self._oddities:
            below = [f"{top}/{name}" for top, _, names in os.walk(new) for name in names]
            for path in (new, *below):
                # It differs even within the second in which the file was written.
                later = max(time.time(), os.stat(path).st_mtime + 1)
                os.utime(path, (later, later))

    def _statvfs(self, path, packet):
        disk = os.statvfs(path)
        return EXTENDED_REPLY, struct.pack(">11Q", *disk[:8], disk.f_fsid, 0, disk.f_namemax)

    def _attributes(self, found, asked_of):
        """Encode what is stated of a file in a "listing", for its "path" or for its "handle"."""
        oddities = self._oddities
        if asked_of == "listing" and "bare_listing" in oddities:
            return UInt32(0)
        if asked_of != "listing" and "bare_stat" in oddities:
            return UInt32(0)
        flags, fields = 0x30 if "later_flags" in oddities else 0, b""
        size = self._stated_size(found, asked_of)
        if size is not None:
            flags, fields = flags | 0x1, fields + UInt64(size)
        flags, fields = flags | 0x2, fields + UInt32(found.st_uid) + UInt32(found.st_gid)
        if "no_mode" not in oddities:
            mode = stat.S_IMODE(found.st_mode) if "no_type_in_mode" in oddities else found.st_mode
            flags, fields = flags | 0x4, fields + UInt32(mode)
        if "no_mtime" not in oddities:
            mtime = 0 if "zero_mtime" in oddities else int(found.st_mtime)
            if asked_of == "listing" and "coarse_listing" in oddities:
                mtime = max(mtime // 60 * 60 - 5 * 3600, 0)
            flags, fields = flags | 0x8, fields + UInt32(mtime) * 2
        return UInt32(flags) + fields

    def _stated_size(self, found, asked_of):
        oddities = self._oddities
        if asked_of == "handle" and "true_size_once_open" in oddities:
            return found.st_size
        if "no_size" in oddities:
            return None
        if "small_size" in oddities:
            return min(found.st_size, 10)
        return found.st_size + ("large_size" in oddities)
