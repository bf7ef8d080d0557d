"""Looking at single objects, and deleting them.

A HEAD says whether an object is there now, and the listing gives it its version. So an object has one version, even in
a store whose calls disagree about its time, its size or the form of its ETag.
"""

from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import NamedTuple

from filecue.rules.values import Version
from filecue.sources.remote.backend import Denied
from filecue.sources.remote.s3 import keys
from filecue.sources.remote.s3.client import Client
from filecue.sources.remote.s3.errors import RefusalError
from filecue.sources.remote.s3.facts import Facts, facts_in
from filecue.sources.remote.s3.pages import pages_of
from filecue.sources.remote.s3.traits import Trait

# So many listed objects are remembered, each of which spares a look its own listing.
_REMEMBERED = 20_000
# How stores say that a deletion can't have a condition.
_NO_CONDITIONS = (400, 403, 405, 501)
_UNADDRESSABLE = (
    'the store or a proxy resolves the empty, "." or ".." part of its key, so no request reaches it; rename it'
)


class Found(NamedTuple):
    key: str
    version: Version
    facts: Facts
    # Those of its HEAD.
    headers: Mapping[str, str]
    # Its version by the listing alone, if that is known.
    listed: Version | None

    @property
    def version_by_head(self) -> Version | None:
        return facts_in(self.headers).version


class Objects:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._listed: dict[str, Facts] = {}

    def remember(self, listed: Mapping[str, Facts]) -> None:
        if len(self._listed) >= _REMEMBERED:
            self._listed.clear()
        self._listed.update(listed)

    async def exists(self, key: str) -> bool:
        return await self._head(key) is not None

    async def find(self, key: str) -> Found | None:
        """Describe the object as it is now. Raises Denied or Unreachable."""
        headers = await self._head(key)
        if headers is None:
            return None
        facts, listed = facts_in(headers), self._listed.get(key)
        if not (listed and listed.version and listed.version == facts.version):
            listed = None
            with suppress(Denied):
                listed = await self._list(key)
        if listed and not listed.may_be(facts):
            # The listing lags behind, or the object has just been replaced.
            listed = None
        if listed and listed.version != facts.version:
            self._client.traits.learn(Trait.CALLS_DISAGREE)
            # Without an ETag, two uploads of the same size in one second would be one version.
            facts = listed.completed_by(facts) if listed.etag or not facts.etag else facts.completed_by(listed)
        if facts.version is None:
            raise Denied("the store doesn't say how large it is")
        return Found(key, facts.version, facts, headers, listed.version if listed else None)

    async def is_unchanged(self, found: Found) -> bool:
        now = await self.find(found.key)
        return now is not None and now.version == found.version

    async def delete(self, key: str) -> None:
        async with self._client.about(key):
            await self._delete(key, {})

    async def delete_if_unchanged(self, found: Found) -> bool:
        """Delete the object unless another has taken its place. Say whether the key is free."""
        key, tag = found.key, found.facts.tag
        async with self._client.about(key):
            # Ceph has taken an ETag only without its quotes.
            for spelling in (f'"{tag}"', tag) if tag else ():
                try:
                    await self._delete(key, {"if-match": spelling})
                    return True
                except RefusalError as refusal:
                    if refusal.status not in (409, 412, *_NO_CONDITIONS):
                        raise
                    # Some stores fail a condition that holds.
                    if refusal.status == 409 or not await self.is_unchanged(found):
                        return not await self.exists(key)
                    if refusal.status != 412:
                        break
            await self._delete(key, {})
        if tag:
            self._client.traits.learn(Trait.NO_CONDITIONAL_DELETE)
        return True

    async def _delete(self, key: str, headers: Mapping[str, str]) -> None:
        try:
            reply = await self._client.send("DELETE", key, headers=headers)
        except RefusalError as refusal:
            if refusal.status == 404 and not refusal.is_of_store:
                return
            raise
        # A store answers 204. Another status may be a gateway's, or have been sent before the outcome was known.
        if reply.status != 204 and await self.exists(key):
            raise Denied(f"{key} is still there, although the store has answered its deletion with {reply.status}")

    async def _head(self, key: str) -> Mapping[str, str] | None:
        """Return the object's headers, or None if it is missing. They are never those of another key."""
        headers = await self._ask_head(key)
        if keys.has_odd_part(key):
            is_reached = await self._is_own(key, headers) if headers is not None else await self._list(key) is None
            if not is_reached:
                raise Denied(_UNADDRESSABLE)
        return headers

    async def _is_own(self, key: str, headers: Mapping[str, str]) -> bool:
        """Say whether these are this key's headers. If its odd parts are resolved, another spelling gets them too."""
        try:
            other = await self._ask_head(keys.respelt(key))
        except Denied:
            return True
        return other is None or facts_in(other) != facts_in(headers)

    async def _ask_head(self, key: str) -> Mapping[str, str] | None:
        async with self._client.about(key):
            try:
                return (await self._client.send("HEAD", key)).headers
            except RefusalError as refusal:
                if refusal.status == 404:
                    return None
                # An expired token gets 400. A HEAD's answer has no body, so only the listing's names the cause.
                if refusal.status not in (400, 403):
                    raise
                is_listed = await self._list(key) is not None
                if refusal.status == 403 and not is_listed:
                    self._client.traits.learn(Trait.HIDES_MISSING)
                    return None
            return (await self._client.send("HEAD", key)).headers

    async def _list(self, key: str) -> Facts | None:
        """Return what a listing says of this key, which comes first among those that begin with it."""
        async with aclosing(pages_of(self._client, key, deep=False, size=1)) as pages:
            async for page in pages:
                if page.objects or page.prefixes:
                    self.remember(page.objects)
                    return page.objects.get(key)
        return None
