"""A real PostgreSQL, and a real PgBouncer in front of it."""

import asyncio
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from glob import glob
from itertools import count
from pathlib import Path

import asyncpg
import pytest

from tests.support.needs import need, need_program
from tests.support.service import free_port, wait_for

PASSWORD = "pg-s3cret/word"
_LOGIN = "filecue:pg-s3cret%2Fword"
# Neither server runs as root.
_USER = "nobody" if os.geteuid() == 0 else None


def query(url, sql, schema="filecue_default"):
    async def ask():
        connection = await asyncpg.connect(url, timeout=5, server_settings=schema and {"search_path": schema})
        try:
            return list(map(tuple, await connection.fetch(sql)))
        finally:
            await connection.close()

    # The caller may have an event loop of its own.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: asyncio.run(ask())).result()


def programs():
    """The folder of the server's programs, or None."""
    found = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).parent


class Postgres:
    def __init__(self, parent=None, certificate=None):
        # Each database is some 300 files, which a disk is slow to sync and to remove.
        if not parent and os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 4e9:
            parent = "/dev/shm"
        self.home = Path(tempfile.mkdtemp(prefix="postgres-", dir=parent))
        if _USER:
            os.chown(self.home, pwd.getpwnam(_USER).pw_uid, -1)
        self.port = free_port()
        self._numbers = count()
        self._server = None
        (self.home / "password").write_text(PASSWORD)
        options = ["-U", "filecue", "--pwfile=password", "-A", "md5", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync"]
        assert self._spawn(programs() / "initdb", *options, "data").wait() == 0, (self.home / "log").read_text()
        if certificate:
            self._offer_tls(certificate)
        self.start()

    def _offer_tls(self, certificate):
        data = self.home / "data"
        for source, name in (certificate.file, "server.crt"), (certificate.key, "server.key"):
            shutil.copy(source, data / name)
            os.chown(data / name, data.stat().st_uid, -1)
            (data / name).chmod(0o600)
        with (data / "postgresql.auto.conf").open("a") as settings:
            settings.write("ssl = on\n")

    def change_certificate(self, certificate):
        self._offer_tls(certificate)
        loaded = query(self.url(), "SELECT pg_conf_load_time()")
        self._server.send_signal(signal.SIGHUP)
        wait_for(lambda: query(self.url(), "SELECT pg_conf_load_time()") != loaded)

    def url(self, database="postgres", port=None):
        return f"postgresql://{_LOGIN}@127.0.0.1:{port or self.port}/{database}"

    def new_database(self, options=""):
        name = f"test{next(self._numbers)}"
        query(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        self._server = self._spawn(programs() / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "")
        wait_for(lambda: _answers(self.url()))

    def crash(self):
        """It has to recover from its log at the next start."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def close(self):
        self.crash()
        shutil.rmtree(self.home)

    @contextmanager
    def pooled(self, url):
        """Yields the URL that leads there through PgBouncer, in transaction mode."""
        need_program("pgbouncer")
        port = free_port()
        (self.home / "users").write_text(f'"filecue" "{PASSWORD}"\n')
        (self.home / "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
        )
        pooler, through = self._spawn("pgbouncer", "pool.ini"), self.url(url.rpartition("/")[2], port)
        try:
            wait_for(lambda: _answers(through))
            yield through
        finally:
            pooler.kill()
            pooler.wait()

    def _spawn(self, *command):
        with (self.home / "log").open("ab") as log:
            return subprocess.Popen(list(map(str, command)), cwd=self.home, user=_USER, stdout=log, stderr=log)


def _answers(url):
    with suppress(OSError, asyncpg.PostgresError):
        return query(url, "SELECT 1", None)


@pytest.fixture(scope="session")
def postgres():
    need(programs(), "PostgreSQL's server")
    with closing(Postgres()) as server:
        yield server
