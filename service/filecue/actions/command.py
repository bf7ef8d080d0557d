"""The `command` action: one process an attempt, with no shell. The launcher starts them."""

import asyncio
import os
import shutil
import socket
from collections.abc import Callable

from filecue.actions import processes
from filecue.actions.frames import frame, take_frames
from filecue.actions.orphans import Orphan
from filecue.actions.protocol import Action, Execution, environment_of
from filecue.config.jobs import Job
from filecue.rules import commands
from filecue.rules.runs import Result
from filecue.rules.templates import Context, template
from filecue.system.jsontext import compact
from filecue.system.threads import deliver, in_thread


class Launcher:
    """The one launcher process. It is started for the first command, and again if it dies."""

    def __init__(self) -> None:
        self._child: processes.Child | None = None
        self._lock = asyncio.Lock()

    async def connect(self) -> socket.socket:
        async with self._lock:
            if self._child and self._child.exit.done():
                await self.close()
            self._child = self._child or await processes.Child.start("launcher", cwd="/", environment=os.environ)
            ours, theirs = socket.socketpair()
            with theirs:
                try:
                    socket.send_fds(self._child.channel, [b"."], [theirs.fileno()])
                except OSError:
                    ours.close()
                    raise
            return ours

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.stop()


class _Running:
    outlives_service = False

    def __init__(self, run_id: str, send: Callable[..., None], find_orphan: Callable[[str], Orphan]) -> None:
        self._run_id = run_id
        self._send = send
        self._find_orphan = find_orphan
        self._orphan: Orphan | None = None
        # None if the launcher has died.
        self.ended: asyncio.Future[Result | None] = asyncio.get_running_loop().create_future()

    async def wait(self) -> Result:
        if result := await self.ended:
            return result
        self._orphan = self._find_orphan(self._run_id)
        return (await self._orphan.wait())._replace(detail="the process that had started it was killed")

    def cancel(self, *, force: bool) -> None:
        if self._orphan:
            self._orphan.cancel(force=force)
        elif not self.ended.done():
            self._send("cancel", self._run_id, force)


class _Link(asyncio.Protocol):
    """One job's line to the launcher."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.running: dict[str, _Running] = {}
        self._received = bytearray()
        self._outgoing: list[bytes] = []

    def send(self, *message: object) -> None:
        """What is sent in one turn of the event loop goes in one write, and wakes the launcher once."""
        if not self._outgoing:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outgoing.append(frame(*message))

    def _flush(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(b"".join(self._outgoing))
        self._outgoing.clear()

    def data_received(self, data: bytes) -> None:
        self._received += data
        for run_id, *result in take_frames(self._received):
            deliver(self.running.pop(run_id).ended, Result(*result), None)

    def connection_lost(self, exc: Exception | None) -> None:
        while self.running:
            _, attempt = self.running.popitem()
            deliver(attempt.ended, None, None)


class Command(Action):
    gated = False

    def __init__(self, job: Job, spool_folder: str, environment: dict[str, str], launcher: Launcher) -> None:
        assert job.command
        self._job = job
        self._command = job.command
        self._spool_folder = spool_folder
        self._launcher = launcher
        self._environment = environment
        self._link: _Link | None = None
        self._connecting = asyncio.Lock()

    async def check(self) -> str | None:
        return await in_thread(lambda: processes.missing_folder(self._job.cwd) or self._missing_program())

    async def start(self, context: Context) -> Execution | Result:
        run = context.run
        words = commands.render(self._command, context)
        environment = environment_of(self._job, context)
        try:
            link = self._live_link() or await self._connect()
        except OSError as error:
            return Result("unreachable", f"can't start the process that starts commands: {error}")
        attempt = link.running[run["id"]] = _Running(run["id"], link.send, self._find_orphan)
        link.send("start", run["id"], words, environment, compact(run) + b"\n")
        return attempt

    async def close(self) -> None:
        if self._link:
            self._link.transport.close()

    def _live_link(self) -> _Link | None:
        return self._link if self._link and not self._link.transport.is_closing() else None

    async def _connect(self) -> _Link:
        async with self._connecting:
            if link := self._live_link():
                return link
            job, channel = self._job, await self._launcher.connect()
            transport, link = await asyncio.get_running_loop().create_unix_connection(_Link, sock=channel)
            if transport.is_closing():
                raise ConnectionResetError("it ended at once")
            link.transport, self._link = transport, link
            link.send("set_up", job.cwd, self._environment, self._spool_folder, job.max_output)
            return link

    def _find_orphan(self, run_id: str) -> Orphan:
        return Orphan(self._spool_folder, run_id, self._job.max_output)

    def _missing_program(self) -> str | None:
        program, search = self._command[0], self._job.env.get("PATH", self._environment.get("PATH", os.defpath))
        if template(program).variables or template(search).variables:
            return None
        folders = [os.path.join(self._job.cwd, folder) for folder in search.split(":")]
        path = os.path.normpath(os.path.join(self._job.cwd, program))
        if shutil.which(path if "/" in program else program, path=":".join(folders)):
            return None
        if "/" in program:
            return f"command: {path} " + ("is not executable; chmod +x it" if os.path.isfile(path) else "is no program")
        way_out = f'write "./{program}" for the one in {self._job.cwd}' if os.path.isfile(path) else "give its path"
        return f'command: there is no program "{program}" on PATH; {way_out}'
