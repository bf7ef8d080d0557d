"""The `command` action: one process an attempt, with no shell."""

import errno
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from typing import BinaryIO

from filecue.actions import processes
from filecue.actions.processes import Process
from filecue.actions.protocol import Execution
from filecue.actions.spool import Spool
from filecue.config.models import Job
from filecue.rules import commands
from filecue.rules.runs import Result
from filecue.rules.templates import Context, template
from filecue.system.threads import in_thread


class _Running:
    def __init__(self, process: Process, spool: Spool) -> None:
        self._process = process
        self._spool = spool
        self._group = processes.Group(process.pid)

    async def wait(self) -> Result:
        status, output = await self._spool.collect(self._ended())
        return Result("failed", processes.describe_exit(status), output) if status else Result("succeeded", "", output)

    def cancel(self, *, force: bool) -> None:
        self._group.cancel(force=force)

    async def _ended(self) -> int:
        status = await processes.exit_of(self._process)
        await self._group.ended_if_cancelled()
        return status


class Command:
    def __init__(self, job: Job, spool_folder: str) -> None:
        assert job.command
        self._job = job
        self._command = job.command
        self._spool_folder = spool_folder
        self._environment = processes.inherited_environment()

    async def check(self) -> str | None:
        return await in_thread(lambda: processes.missing_folder(self._job.cwd) or self._missing_program())

    async def start(self, context: Context) -> Execution | Result:
        run = context.run
        words = commands.render(self._command, context)
        environment = {
            **self._environment,
            **{name: template(text).render(context) for name, text in self._job.env.items()},
            "FileName": context.file_name,
            "TRIGGER_NAME": run["trigger"],
            "TRIGGER_EVENT": "\n".join(dict.fromkeys(file["event"] for file in context.files)),
            "TRIGGER_RUN_ID": run["id"],
            "TRIGGER_ATTEMPT": str(run["attempt"]),
        }
        # On a thread, because the program or its folder may be on a mount that hangs.
        return await in_thread(lambda: self._spawn(run["id"], words, environment, json.dumps(run).encode() + b"\n"))

    async def close(self) -> None:
        """Nothing outlives an attempt."""

    def _spawn(self, run_id: str, words: list[str], environment: Mapping[str, str], stdin: bytes) -> Execution | Result:
        try:
            with self._input_file() as file:
                file.write(stdin)
                file.seek(0)
                spool = Spool.create(self._spool_folder, run_id, self._job.max_output)
                try:
                    process = subprocess.Popen(
                        words,
                        stdin=file,
                        stdout=spool.descriptor,
                        stderr=spool.descriptor,
                        # A job that redirects its own output must still hold the lock.
                        pass_fds=[spool.descriptor],
                        cwd=self._job.cwd,
                        env=environment,
                        start_new_session=True,
                    )
                except (OSError, ValueError) as error:
                    spool.discard()
                    return _not_started(words[0], error)
        except OSError as error:
            return Result("unreachable", f"can't make its files in {self._spool_folder}: {error.strerror}")
        return _Running(process, spool)

    def _input_file(self) -> BinaryIO:
        """A whole file, not a pipe, which a crash could cut."""
        if hasattr(os, "memfd_create"):
            return open(os.memfd_create("run"), "r+b")
        return tempfile.TemporaryFile(dir=self._spool_folder)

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


def _not_started(program: str, error: OSError | ValueError) -> Result:
    """Only a command line that can never work is the run's own failure; anything else may be mended."""
    if isinstance(error, ValueError):
        return Result("failed", f"can't start {program}: {error}")
    cause = f"can't start {program}: {error.strerror}"
    if error.errno == errno.ENOEXEC:
        cause += "; a script needs a first line like #!/bin/sh"
    elif error.filename not in (None, program):
        cause += f": {error.filename}"
    elif error.errno == errno.ENOENT:
        cause += "; if it is a script, check its #! line, which must not end in CRLF"
    return Result("failed" if error.errno == errno.E2BIG else "unreachable", cause)
