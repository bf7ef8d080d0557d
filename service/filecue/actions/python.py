"""The `python` action: a function, called in worker processes that are kept between runs."""

import asyncio
import json
import socket
from contextlib import suppress

from filecue.actions import groups, processes
from filecue.actions.collecting import collect
from filecue.actions.protocol import Action, Execution
from filecue.actions.spool import Spool
from filecue.actions.spools import Spools, no_room
from filecue.config.jobs import Job
from filecue.rules.runs import Result
from filecue.rules.templates import Context, template
from filecue.system.threads import in_thread


class _WorkerDied(Exception):
    pass


class _Worker(processes.Child):
    imported = False

    async def send(self, message: bytes, descriptor: int) -> None:
        with suppress(ConnectionError):
            sent = socket.send_fds(self.channel, [message], [descriptor])
            if sent < len(message):
                await asyncio.get_running_loop().sock_sendall(self.channel, message[sent:])

    async def receive(self) -> str | None:
        line = b""
        while not line.endswith(b"\n"):
            try:
                data = await asyncio.get_running_loop().sock_recv(self.channel, 1 << 16)
            except ConnectionError:
                data = b""
            if not data:
                raise _WorkerDied(f"its worker process ended: {groups.describe_exit(await asyncio.shield(self.exit))}")
            line += data
        answer: str | None = json.loads(line)
        return answer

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
        result, output = await collect(self._spool, self._call())
        return result._replace(output=output)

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
        if self._group.cancelled or worker.exit.done():
            await worker.stop()
            while self._group.lingers():  # noqa: ASYNC110
                await asyncio.sleep(groups.POLL_SECONDS)
        else:
            self._action.idle.append(worker)
        return Result("succeeded") if failure is None else Result("failed", failure)


class Python(Action):
    def __init__(self, job: Job, spool_folder: str) -> None:
        self._job = job
        self._spool_folder = spool_folder
        self._spools = Spools(spool_folder, job.max_output)
        self._templated = {name: template(text) for name, text in job.env.items() if template(text).fixed_start != text}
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
        message = json.dumps([context.run, environment]).encode() + b"\n"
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
        environment = processes.inherited_environment() | fixed
        return await _Worker.start("worker", str(job.python), cwd=job.cwd, environment=environment)
