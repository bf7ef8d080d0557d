"""The `python` action: a function, called in worker processes that are kept between runs."""

import asyncio
import json
import socket
import struct
import subprocess
from contextlib import suppress

from filecue.actions import groups, lease, processes
from filecue.actions.collecting import Collector
from filecue.actions.protocol import Action, Execution
from filecue.actions.spool import Spool
from filecue.actions.spools import Spools, no_room
from filecue.config.jobs import Job
from filecue.rules.runs import Result
from filecue.rules.templates import Context, template
from filecue.system.jsontext import compact
from filecue.system.threads import deliver, in_thread

_DESCRIPTOR = struct.Struct("i")


class _WorkerDied(Exception):
    pass


class _Lapsed(Exception):
    pass


class _Worker(processes.Child):
    def __init__(self, process: "subprocess.Popen[bytes]", channel: socket.socket) -> None:
        super().__init__(process, channel)
        self.imported = self._is_silent = False
        self._received = b""
        self._loop = asyncio.get_running_loop()
        self._news: asyncio.Future[None] = self._loop.create_future()
        # For its whole life: `sock_recv` would register the socket anew for each run.
        self._loop.add_reader(channel.fileno(), self._read)

    async def send(self, message: bytes, descriptor: int) -> None:
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, _DESCRIPTOR.pack(descriptor)
        with suppress(ConnectionError):
            sent = self.channel.sendmsg([message], [rights])
            if sent < len(message):
                await self._loop.sock_sendall(self.channel, message[sent:])

    async def receive(self) -> str | None:
        while not (self._received.endswith(b"\n") or self._is_silent):
            self._news = self._loop.create_future()
            await self._news
        line, self._received = self._received, b""
        if not line.endswith(b"\n"):
            raise _WorkerDied(f"its worker process ended: {groups.describe_exit(await asyncio.shield(self.exit))}")
        if line == b"false\n":
            raise _Lapsed
        answer: str | None = None if line == b"null\n" else json.loads(line)
        return answer

    async def stop(self) -> None:
        self._stop_reading()
        await super().stop()

    def _read(self) -> None:
        try:
            data = self.channel.recv(1 << 16)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        self._received += data
        if data:
            deliver(self._news, None, None)
        else:
            self._stop_reading()

    def _stop_reading(self) -> None:
        if not self._is_silent:
            self._is_silent = True
            self._loop.remove_reader(self.channel.fileno())
            deliver(self._news, None, None)

    async def await_import(self) -> str | None:
        """Why the function can't be had, if it can't."""
        if self.imported:
            return None
        try:
            problem = await self.receive()
        except _WorkerDied as error:
            problem = str(error)
        self.imported = problem is None
        return problem


class _Call:
    outlives_service = False

    def __init__(self, action: "Python", worker: _Worker, message: bytes, spool: Spool) -> None:
        self._action = action
        self._worker = worker
        self._message = message
        self._spool = spool
        self._group = groups.Group(worker.pid)

    async def wait(self) -> Result:
        result, output = await self._action.collector.collect(self._spool, self._call())
        return result._replace(output=output) if output else result

    def cancel(self, *, force: bool) -> None:
        self._group.cancel(force=force)

    async def _call(self) -> Result:
        worker = self._worker
        if problem := await worker.await_import():
            await worker.stop()
            return Result("unreachable", self._action.cannot_import(problem))
        try:
            await worker.send(self._message, self._spool.descriptor)
            failure = await worker.receive()
        except _WorkerDied as error:
            failure = str(error)
            self._group.wind_down()
        except _Lapsed:
            await worker.stop()
            return Result("interrupted", lease.LAPSED)
        if self._group.cancelled or worker.exit.done():
            await worker.stop()
            while self._group.lingers():  # noqa: ASYNC110
                await asyncio.sleep(groups.POLL_SECONDS)
        else:
            self._action.idle.append(worker)
        return Result("succeeded") if failure is None else Result("failed", failure)


class Python(Action):
    gated = False

    def __init__(self, job: Job, spool_folder: str, environment: dict[str, str]) -> None:
        self._job = job
        self._environment = environment
        self._spool_folder = spool_folder
        self._spools = Spools(spool_folder, job.max_output)
        self._templated = {name: template(text) for name, text in job.env.items() if template(text).fixed_start != text}
        self.collector = Collector()
        self.idle: list[_Worker] = []

    def cannot_import(self, problem: str) -> str:
        return f"can't load {self._job.python}: {problem}"

    async def check(self) -> str | None:
        if problem := await in_thread(lambda: processes.missing_folder(self._job.cwd)):
            return problem
        worker = await self._spawn()
        try:
            problem = await worker.await_import()
        except asyncio.CancelledError:
            groups.signal_group(worker.pid, force=True)
            raise
        if problem:
            await worker.stop()
            places = f"modules are found in {self._job.cwd} and where filecue is installed"
            return f"python: {self.cannot_import(problem)}; {places}"
        self.idle.append(worker)
        return None

    async def start(self, context: Context) -> Execution | Result:
        environment = {name: text.render(context) for name, text in self._templated.items()}
        message = compact([context.run, environment]) + b"\n"
        while self.idle and self.idle[-1].exit.done():
            await self.idle.pop().stop()
        try:
            worker = self.idle.pop() if self.idle else await self._spawn()
        except OSError as error:
            return Result("unreachable", f"can't start a worker process: {error}")
        try:
            spool = self._spools.take(context.run["id"])
        except OSError as error:
            self.idle.append(worker)
            return Result("unreachable", no_room(self._spool_folder, error))
        return _Call(self, worker, message, spool)

    async def close(self) -> None:
        self._spools.close()
        workers, self.idle = self.idle, []
        await asyncio.gather(*(worker.stop() for worker in workers))

    async def _spawn(self) -> _Worker:
        job = self._job
        fixed = {name: text for name, text in job.env.items() if name not in self._templated}
        environment = self._environment | fixed
        return await _Worker.start("worker", str(job.python), self._spool_folder, cwd=job.cwd, environment=environment)
