"""One connection, which all calls share and which is made anew when it has broken."""

import asyncio
import time

import asyncssh

from filecue.config.sftp import Sftp as Settings
from filecue.rules.places import Url
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Denied, together
from filecue.sources.remote.learning import Traits
from filecue.sources.remote.sftp import login, session
from filecue.sources.remote.sftp.handles import Handle, Handles
from filecue.sources.remote.sftp.pacing import MOST_BYTES_UNDER_WAY, Pacing
from filecue.sources.remote.sftp.packets import Reply, Request
from filecue.sources.remote.sftp.session import Session
from filecue.sources.remote.sftp.traits import Trait

# A link can be cut at any moment, so one failure doesn't show that a server can't take two requests at once.
_TRIES_WITH_TWO_REQUESTS = 2


class Connection:
    """Its calls raise Unreachable for the link, and Denied for one request."""

    def __init__(self, url: Url, settings: Settings) -> None:
        self._url = url
        self._settings = settings
        self._handles: Handles | None = None
        self._connecting: asyncio.Task[Handles] | None = None
        self.traits = Traits(url.origin)
        self.pacing = Pacing()

    def vet(self) -> None:
        login.read_hops(self._url, self._settings)

    def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        if self._handles:
            self._handles.session.end()

    async def ask(self, kind: Request, *fields: bytes, expecting: Reply = Reply.STATUS) -> bytes:
        """Send a request, and return the body of its answer."""
        handles = await self._connected()
        return (await handles.session.send(kind, *fields)).expect(expecting)

    async def open(self, kind: Request, *fields: bytes) -> Handle:
        return await (await self._connected()).open(kind, *fields)

    async def offers(self, extension: bytes) -> bool:
        return (await self._connected()).session.offers(extension)

    async def _connected(self) -> Handles:
        if self._handles and not self._handles.session.ending:
            return self._handles
        # All who ask meanwhile share one try, and its failure.
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._connect())
            self._connecting.add_done_callback(lambda task: task.cancelled() or task.exception())
        connecting = self._connecting
        await asyncio.wait([connecting])
        if connecting.cancelled():
            raise Unreachable("the connection was closed")
        return connecting.result()

    async def _connect(self) -> Handles:
        if Trait.ONE_REQUEST not in self.traits:
            for _ in range(_TRIES_WITH_TWO_REQUESTS):
                handles = await self._begin_session()
                if await self._answers_pings(handles.session, 2):
                    return self._use(handles)
        handles = await self._begin_session()
        handles.session.requests_at_once = 1
        if not await self._answers_pings(handles.session, 1):
            raise Unreachable(str(handles.session.ending))
        self.traits.learn(Trait.ONE_REQUEST)
        return self._use(handles)

    def _use(self, handles: Handles) -> Handles:
        self._handles = handles
        return handles

    async def _begin_session(self) -> Handles:
        link = await login.connect(self._url, self._settings, session.PATIENCE)
        begun = Session(link.abort)
        try:
            async with asyncio.timeout(session.PATIENCE):
                await link.connection.create_session(
                    lambda: begun, subsystem="sftp", encoding=None, window=4 * MOST_BYTES_UNDER_WAY
                )
            await begun.begin()
        except (asyncssh.Error, OSError) as error:
            begun.end()
            raise Unreachable(f"it starts no SFTP session: {str(error) or 'no answer'}") from None
        except BaseException:
            begun.end()
            raise
        return Handles(begun, self.traits)

    async def _answers_pings(self, begun: Session, number: int) -> bool:
        """Send so many requests at once, before anything depends on that. End the session if it fails."""
        sent_at = time.monotonic()
        try:
            await together(begun.ping(number))
        except (Denied, Unreachable) as error:
            begun.end(str(error))
            return False
        except BaseException:
            begun.end()
            raise
        self.pacing.round_trip = time.monotonic() - sent_at
        return True
