"""The pages of a listing, in whichever version of that request the store gets right."""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element, ParseError, fromstring

from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Denied
from filecue.sources.remote.s3.client import Client
from filecue.sources.remote.s3.errors import RefusalError, RequestError
from filecue.sources.remote.s3.facts import Facts
from filecue.sources.remote.s3.traits import Trait

# Some stores name a listing after AWS's model of the API, and not as AWS does. The group is its namespace.
_LISTING = re.compile(r"(\{.*\})?List(?:Bucket(?!s)|Objects)\w*")
# What a store puts in the place of a character that XML can't hold.
_REPLACEMENT = "\ufffd".encode()
_NOT_XML = re.compile(rb"([\x00-\x08\x0b\x0c\x0e-\x1f])|&#x0*(1?[0-9a-fA-F]);|&#0*([12]?[0-9]|3[01]);")
# Control characters pass through the parser as Unicode's 32 noncharacters, which are meant for such use.
_STAND_INS = 0xFDD0
_FROM_STAND_INS = {_STAND_INS + code: code for code in range(32)}


class Page(NamedTuple):
    objects: dict[str, Facts]
    prefixes: list[str]
    is_last: bool
    # Where the next page starts, for version 2 and for version 1.
    token: str
    marker: str


class _CannotGoOnError(Exception):
    """The store says that more follows, and gives no way to get there."""


async def pages_of(client: Client, prefix: str, *, deep: bool, size: int | None = None) -> AsyncGenerator[Page, None]:
    """Yield the keys that begin with the prefix. A key may come twice. Raises Denied or Unreachable."""
    query = {"prefix": prefix, "delimiter": "" if deep else "/", "max-keys": str(size or "")}
    query = {name: value for name, value in query.items() if value}
    try:
        if Trait.OLD_LISTINGS not in client.traits:
            try:
                async for page in _follow(client, query | {"list-type": "2"}):
                    yield page
                return
            except _CannotGoOnError:
                pass
            except RefusalError as refusal:
                if refusal.is_of_store or not (refusal.is_unsupported or refusal.status in (400, 405)):
                    raise
        async for page in _follow(client, query):
            client.traits.learn(Trait.OLD_LISTINGS)
            yield page
    except _CannotGoOnError:
        raise Unreachable("the store's listing says that more follows, and never gets further") from None
    except RequestError as failure:
        raise (Unreachable if failure.is_of_store else Denied)(str(failure)) from None


async def _follow(client: Client, query: dict[str, str]) -> AsyncGenerator[Page, None]:
    is_new = "list-type" in query
    seen = {""}
    while True:
        page = await _fetch(client, query)
        yield page
        if page.is_last:
            return
        place = page.token if is_new else page.marker
        if place in seen:
            raise _CannotGoOnError
        seen.add(place)
        query = query | {"continuation-token" if is_new else "marker": place}


async def _fetch(client: Client, query: dict[str, str]) -> Page:
    """Ask for URL-encoded keys only if XML can't carry them, since stores get that encoding wrong in many ways."""
    body = (await client.send("GET", None, query)).body
    # A parser reads a carriage return as a newline.
    if _REPLACEMENT not in body and b"\r" not in body:
        with suppress(ParseError):
            return _read(fromstring(body), str)
    body = (await client.send("GET", None, query | {"encoding-type": "url"})).body
    try:
        root = fromstring(_NOT_XML.sub(_stand_in, body.strip()))
    except ParseError:
        raise Unreachable("the store's answer is no listing, or is cut short; check s3.endpoint") from None
    if root.findtext("{*}EncodingType") == "url":
        return _read(root, partial(unquote_plus, errors="surrogateescape"))
    return _read(root, lambda text: text.translate(_FROM_STAND_INS))


def _stand_in(found: re.Match[bytes]) -> bytes:
    raw, hexadecimal, decimal = found.groups()
    code = raw[0] if raw else int(hexadecimal, 16) if hexadecimal else int(decimal)
    return chr(_STAND_INS + code).encode()


def _read(root: Element, decode: Callable[[str], str]) -> Page:
    document = _LISTING.fullmatch(root.tag)
    if not document:
        raise Unreachable("the store's answer is no listing; check s3.endpoint")
    # With the namespace spelt out, the searches run in C.
    space = document[1] or ""
    key, size, modified, etag = (space + name for name in ("Key", "Size", "LastModified", "ETag"))
    objects = {
        decode(each.findtext(key, "")): Facts(
            _number(each.findtext(size, "")), _seconds(each.findtext(modified, "")), each.findtext(etag, "")
        )
        for each in root.findall(space + "Contents")
    }
    prefixes = [decode(each.findtext(space + "Prefix", "")) for each in root.findall(space + "CommonPrefixes")]
    token = root.findtext(space + "NextContinuationToken", "")
    marker = decode(root.findtext(space + "NextMarker", ""))
    truncated = root.findtext(space + "IsTruncated", "").strip().lower()
    is_last = truncated != "true" if truncated else not (token or marker)
    return Page(objects, prefixes, is_last, token, marker or max([*objects, *prefixes], default=""))


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _seconds(text: str) -> int | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
