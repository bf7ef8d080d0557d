"""Real NATS and RabbitMQ servers on loopback, and ways to see what they hold."""

import asyncio
import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import aio_pika
import nats
import pytest

from tests.support.mounts import freeze
from tests.support.needs import need, need_program
from tests.support.receivers import HOST
from tests.support.service import free_port, wait_for

# Debian's wrapper on PATH would change to the user rabbitmq, and to the system's folders.
RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"
RABBITMQCTL = "/usr/lib/rabbitmq/bin/rabbitmqctl"
# For each alarm, the command and the limits that raise and clear it.
_ALARMS = {"memory": ("set_vm_memory_high_watermark", "0", "0.4"), "disk": ("set_disk_free_limit", "1000000GB", "1MB")}
PASSWORD = "broker-pa55word"


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Broker:
    def __init__(self, folder, command, port, env=None):
        self.port, self.process = port, None
        self._folder, self._command, self._env = folder, command, env

    def start(self):
        log = self._folder / "output.log"
        with log.open("ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.process = subprocess.Popen(
                self._command, cwd=self._folder, env=self._env, start_new_session=True, **streams
            )
        wait_for(lambda: _listens(self.port) or self.process.poll() is not None, 120)
        assert self.process.poll() is None, log.read_text()[-3000:]
        return self

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def control(self, *command):
        """Run a program that administers the server."""
        subprocess.run(command, cwd=self._folder, env=self._env, check=True)

    def freeze(self):
        self.signal(signal.SIGSTOP)
        freeze(self.process)

    def kill(self):
        if self.process and self.process.returncode is None:
            self.signal(signal.SIGKILL)
            self.process.wait()
            wait_for(lambda: not _listens(self.port))


@pytest.fixture
def nats_server(tmp_path_factory):
    """Starts one, with JetStream and these arguments."""
    program = "/usr/sbin/nats-server" if os.path.exists("/usr/sbin/nats-server") else "nats-server"
    need_program(program)
    started = []

    def start(*arguments, config=""):
        folder, port = tmp_path_factory.mktemp("nats"), free_port()
        (folder / "nats.conf").write_text(config + "\n")
        command = [program, "-c", "nats.conf", "-a", HOST, "-p", str(port), "-js", "-sd", folder, *arguments]
        started.append(Broker(folder, command, port))
        return started[-1].start()

    yield start
    for server in started:
        server.kill()


def _jetstream(server, work, **options):
    async def connected():
        client = await nats.connect(f"nats://{HOST}:{server.port}", allow_reconnect=False, **options)
        try:
            return await work(client.jetstream())
        finally:
            await client.close()

    return asyncio.run(connected())


def add_stream(server, name, limits=None, **options):
    _jetstream(server, lambda js: js.add_stream(name=name, subjects=[f"{name}.>"], **limits or {}), **options)


def purge_stream(server, name):
    _jetstream(server, lambda js: js.purge_stream(name))


def stored(server, stream, **options):
    async def read(js):
        state = (await js.stream_info(stream)).state
        return [await js.get_msg(stream, state.first_seq + number) for number in range(state.messages)]

    return _jetstream(server, read, **options)


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory, certificate):
    """It has the users `writer` and `reader`, who may not publish, and takes TLS at `tls_url`.

    It is slow to start, so its tests share it, in the xdist group `rabbitmq`.
    """
    need(os.path.exists(RABBITMQ), "RabbitMQ")
    folder = tmp_path_factory.mktemp("rabbitmq")
    port, tls_port, epmd_port, node_port = (free_port() for _ in range(4))
    rights = {"writer": ".*", "reader": "^$"}
    definitions = {
        "vhosts": [{"name": "/"}],
        "users": [{"name": name, "password": PASSWORD, "tags": ""} for name in rights],
        "permissions": [
            {"user": name, "vhost": "/", "configure": write, "write": write, "read": ".*"}
            for name, write in rights.items()
        ],
    }
    settings = {
        "listeners.tcp.1": f"{HOST}:{port}",
        "listeners.ssl.1": f"{HOST}:{tls_port}",
        "ssl_options.certfile": certificate.file,
        "ssl_options.keyfile": certificate.key,
        "load_definitions": folder / "definitions.json",
        "max_message_size": 10_000,
        "disk_free_limit.absolute": "1MB",
    }
    (folder / "definitions.json").write_text(json.dumps(definitions))
    (folder / "rabbitmq.conf").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
    (folder / "plugins").write_text("[].\n")
    # Spinning schedulers would take most of its time.
    flags = "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false"
    flags += " -kernel inet_dist_use_interface {127,0,0,1}"
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": folder,
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": HOST,
        "ERL_EPMD_PORT": epmd_port,
        "RABBITMQ_NODENAME": "test@localhost",
        "RABBITMQ_DIST_PORT": node_port,
        "RABBITMQ_CONF_ENV_FILE": folder / "none",
        "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
        "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
        "RABBITMQ_MNESIA_BASE": folder / "data",
        "RABBITMQ_LOG_BASE": folder / "logs",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": flags,
        "RABBITMQ_CTL_ERL_ARGS": flags,
    }
    env = {name: str(value) for name, value in variables.items()}
    epmd = Broker(folder, ["epmd", "-address", HOST, "-port", str(epmd_port)], epmd_port, env)
    server = Broker(folder, [RABBITMQ], tls_port, env)
    server.plain_port = port
    server.url = f"amqp://writer:{PASSWORD}@{HOST}:{port}/"
    server.tls_url = f"amqps://writer:{PASSWORD}@{HOST}:{tls_port}/"
    try:
        epmd.start()
        yield server.start()
    finally:
        server.kill()
        epmd.kill()


@contextmanager
def alarm(server, resource):
    """RabbitMQ is low on "memory" or "disk" meanwhile."""
    command, too_tight, usual = _ALARMS[resource]
    server.control(RABBITMQCTL, command, too_tight)
    try:
        yield
    finally:
        server.control(RABBITMQCTL, command, usual)


def channel(server, work):
    async def connected():
        async with await aio_pika.connect(server.url) as connection:
            return await work(await connection.channel())

    return asyncio.run(connected())


def taken(server, name):
    async def take(channel):
        queue, found = await channel.get_queue(name), []
        while message := await queue.get(no_ack=True, fail=False):
            found.append(message)
        return found

    return channel(server, take)
