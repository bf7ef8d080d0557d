"""An SFTP server in a thread, whose oddities can be switched on by name and combined.

with OddSftp(tmp_path, "read_once", "no_fstat") as server:
    server.put("in/a", "content")
"""

import asyncio
import base64
import threading
from collections import Counter

import asyncssh
import pytest

from tests.support.remotes import Disk
from tests.support.sftp_requests import Session

PASSWORD = "correct horse"

ODDITIES = {
    # What it states of a file.
    "no_mode": "It states no mode, and so no type.",
    "no_type_in_mode": "Its modes hold only the permissions.",
    "no_long_names": "Its listings have no line as from `ls -l`.",
    "bare_listing": "Its listings have no attributes.",
    "bare_stat": "Only its listings have attributes.",
    "later_flags": "Its attributes have flags of later versions, with no fields for them.",
    "coarse_listing": "Its listings state times in whole minutes, and in another zone.",
    "no_size": "It states no size.",
    "small_size": "It states at most 10 bytes.",
    "large_size": "It states one byte too many.",
    "true_size_once_open": "FSTAT states the true size, whatever the other requests do.",
    "no_mtime": "It states no times.",
    "zero_mtime": "It states every time as 0.",
    # What it refuses.
    "no_fstat": "It refuses FSTAT.",
    "no_lstat": "It doesn't know LSTAT.",
    "no_stat": "It doesn't know STAT.",
    "denies_stat": 'It says "Permission denied" to each STAT and LSTAT.',
    "no_stat_of_folders": "STAT and LSTAT say that a folder is missing.",
    "no_setstat": "It refuses SETSTAT.",
    "no_statvfs": "It doesn't describe its file systems.",
    "no_rename": "The account may not rename.",
    "no_remove": "The account may not delete.",
    "no_upload": "The account may not write files.",
    "few_handles": "A session can have two files or folders open.",
    "one_open_file": "A session can have one file open.",
    "small_packets": "It refuses a read of more than 8 kB.",
    "one_request_at_a_time": "It hangs up on a request that comes before the last one has been answered.",
    "idle_disconnects": "It ends the SFTP session, and not the connection, after half a second without a request.",
    # How it reads and writes.
    "read_once": "A file vanishes when it has been read to its end and closed.",
    "read_once_on_open": "A file vanishes as soon as it is opened.",
    "read_once_at_end": "A file vanishes at the first read that meets its end.",
    "read_once_stays_listed": "A file that has been read to its end and closed can't be opened again.",
    "no_seek": "It refuses a read that doesn't start where the last one ended.",
    "ignores_offsets": "Each read goes on where the last one ended.",
    "short_reads": "Some reads give less than was asked for, before the end.",
    "failure_at_end": "A read at the end of a file fails.",
    "empty_data_at_end": "A read at the end of a file gives no bytes, and no status.",
    "spoils_uploads": "It stores zeros for what it is sent.",
    # How it renames.
    "rename_touches": "A rename gives a new mtime.",
    "rename_overwrites": "A rename replaces what has the new name.",
    "folders_are_file_systems": "A rename into another folder fails.",
    # How it answers.
    "failure_for_missing": 'It says "Failure" of what is missing.',
    "denied_for_missing": 'It says "Permission denied" of what is missing.',
    "lists_paths": "Its listings have whole paths for names.",
    "duplicate_names": "It lists each name twice.",
    "no_end_of_listing": "It ends a listing with empty packets, and no status.",
    "repeats_listing": "It begins a listing again when it should end it.",
    "login_script_prints": "Text comes before its first packet.",
    "bare_status": "A status has a code and no message.",
    "answers_out_of_order": "Some answers overtake others.",
}


class OddSftp(Disk):
    """It has the interface of `Sshd`, and takes a password. `oddities` can be changed while it runs."""

    kind = "sftp"

    def __init__(self, home, *oddities, prompts=None, **options):
        """With `prompts`, it asks those questions instead of taking a password. `options` are asyncssh's."""
        assert set(oddities) <= ODDITIES.keys(), oddities
        super().__init__(home / "files")
        self.oddities = set(oddities)
        self.password, self.prompts = PASSWORD, prompts
        self._key = options.pop("key", None) or asyncssh.generate_private_key("ssh-ed25519")
        self._options = options
        public = self._key.public_data
        self.host_key = f"{self._key.get_algorithm()} {base64.b64encode(public).decode()}"
        self.keys = {"sftp": {"password": PASSWORD, "host_key": self.host_key}}
        # By the path from `root`: how often each file was opened for reading, and how many of its bytes were sent.
        self.opened = Counter()
        self.served = Counter()
        # By names like "lstat": how many requests have come.
        self.requests = Counter()
        # Given a request's name and its path from `root`, says what goes wrong. The request can "hang" or "fail",
        # and the connection can be "cut" before it or "cut after" it.
        self.mishap = lambda request, path: None
        # The inode and mtime of each file that has been read to its end.
        self.used_up = set()
        self.connections = []
        self.forwards_to = set()
        self.forwarded = []

    def url(self, path, port=None):
        return f"sftp://user@127.0.0.1:{port or self.port}{self.root}/{path}"

    def logins(self):
        return len(self.connections)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._hang_up(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self):
        self._listener = await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=lambda: _Login(self),
            server_host_keys=[self._key],
            encoding=None,
            **self._options,
        )
        return self._listener.get_port()

    async def _hang_up(self):
        self._listener.close()
        for connection in self.connections:
            connection.abort()
            await connection.wait_closed()
        await end_other_tasks()


async def end_other_tasks():
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


class _Login(asyncssh.SSHServer):
    def __init__(self, server):
        self._server = server

    def connection_made(self, connection):
        self._server.connections.append(connection)

    def password_auth_supported(self):
        return not self._server.prompts

    def kbdint_auth_supported(self):
        return bool(self._server.prompts)

    def get_kbdint_challenge(self, username, lang, submethods):
        self._prompts = list(self._server.prompts)
        return "", "", "", [(self._prompts.pop(0), False)]

    def validate_kbdint_response(self, username, responses):
        if list(responses) != [PASSWORD]:
            return False
        return ("", "", "", [(self._prompts.pop(0), False)]) if self._prompts else True

    def connection_requested(self, host, port, origin_host, origin_port):
        """As a jump host, it reaches only the ports that a test has named."""
        self._server.forwarded.append((host, port))
        return host == "127.0.0.1" and port in self._server.forwards_to

    def validate_password(self, username, password):
        return password == self._server.password

    def session_requested(self):
        return Session(self._server)


def _variant(name, oddities, marks=()):
    return pytest.param(lambda home: OddSftp(home, *oddities.split()), id=f"sftp-{name}", marks=marks)


# With these, files can't be whole, be disposed of, or be read twice.
_OUTSIDE_THE_CONTRACT = {"large_size", "no_remove", *(name for name in ODDITIES if name.startswith("read_once"))}

# For the contract suite. Each is a `pytest.param` of a function that takes a folder and gives a server's context.
VARIANTS = [
    _variant(
        "over_objects",
        "rename_touches rename_overwrites folders_are_file_systems no_setstat no_statvfs no_fstat coarse_listing "
        "no_type_in_mode short_reads answers_out_of_order no_end_of_listing duplicate_names",
    ),
    _variant(
        "gateway",
        "no_rename no_mode no_long_names bare_listing no_lstat failure_for_missing bare_status later_flags no_seek "
        "small_packets failure_at_end login_script_prints",
    ),
    *(_variant(name, name, pytest.mark.each_oddity) for name in ODDITIES if name not in _OUTSIDE_THE_CONTRACT),
]
