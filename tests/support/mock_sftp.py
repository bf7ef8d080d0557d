"""An SFTP server in a thread, for what OpenSSH can't be made to do."""

import asyncio
import threading
from contextlib import contextmanager

import asyncssh

from tests.support.odd_sftp import PASSWORD, end_other_tasks


class Login(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return password == PASSWORD


@contextmanager
def mock_sftp(host_key, behaviour):
    """It takes a password, which OpenSSH would check against the machine's accounts. Gives its port.

    `behaviour` is a subclass of `asyncssh.SFTPServer`.
    """
    loop = asyncio.new_event_loop()

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1", 0, server_factory=Login, sftp_factory=behaviour, server_host_keys=host_key
        )

    server = loop.run_until_complete(listen())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield server.get_port()
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(end_other_tasks())
        loop.close()
