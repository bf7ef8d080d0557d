"""The S3 requests that the client signs and can't make. They block.

It has no conditional deletion, and it fails a whole page of a listing for one key that it can't name.
"""

import re
import ssl
from datetime import datetime
from typing import Any, NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote_plus, urlencode
from urllib.request import HTTPSHandler, OpenerDirector, Request, build_opener
from xml.etree.ElementTree import ParseError, fromstring

_TIMEOUT = 30
_UNUSABLE = re.compile(r"(^|/)\.{0,2}(/|\Z)|[\x00-\x1f\x7f]")


class Keys(NamedTuple):
    # As the client gives them.
    objects: list[dict[str, Any]]
    prefixes: list[str]
    # The keys and prefixes that the client can't ask for.
    unusable: list[str]


def query(prefix: str, *, deep: bool, token: str | None) -> str:
    given = {"prefix": prefix and f"{prefix}/", "delimiter": "" if deep else "/", "continuation-token": token}
    asked = {"list-type": "2", "encoding-type": "url"} | {name: value for name, value in given.items() if value}
    return urlencode(asked, quote_via=quote)


def opener(ca_file: str | None) -> OpenerDirector:
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return build_opener(HTTPSHandler(context=context))


def delete_if(opener: OpenerDirector, signed_url: str, tag: str) -> bool | None:
    """Whether the object with this ETag is gone, or has been replaced. None if the store can't be asked that way."""
    try:
        opener.open(Request(signed_url, method="DELETE", headers={"If-Match": tag}), timeout=_TIMEOUT).close()
    except HTTPError as error:
        with error:
            if error.code >= 500 and error.code != 501:
                raise _refusal(error) from None
            return {404: True, 409: False, 412: False}.get(error.code)
    except URLError:
        # It was never sent.
        return None
    return True


def _refusal(error: HTTPError) -> OSError:
    return OSError(f"status code: {error.code}: {error.read(4096).decode(errors='replace')}")


def add_page(keys: Keys, opener: OpenerDirector, signed_url: str) -> str | None:
    """Returns the token of the next page."""
    try:
        with opener.open(signed_url, timeout=_TIMEOUT) as reply:
            page = fromstring(reply.read())
    except HTTPError as error:
        with error:
            raise _refusal(error) from None
    except ParseError:
        page = None
    token = None if page is None else page.findtext("{*}NextContinuationToken")
    if (
        page is None
        or not page.tag.endswith("ListBucketResult")
        or (page.findtext("{*}IsTruncated") == "true" and not token)
    ):
        raise OSError("invalid list response")

    decode = unquote_plus if page.findtext("{*}EncodingType") == "url" else str
    for each in page.iterfind("{*}Contents"):
        key, size = decode(each.findtext("{*}Key", "")), int(each.findtext("{*}Size", ""))
        if not _UNUSABLE.search(key):
            modified = datetime.fromisoformat(each.findtext("{*}LastModified", ""))
            keys.objects.append(
                {"path": key, "size": size, "last_modified": modified, "e_tag": each.findtext("{*}ETag")}
            )
        elif size or not key.endswith("/"):
            # It is more than the marker of a folder.
            keys.unusable.append(key)
    for each in page.iterfind("{*}CommonPrefixes"):
        prefix = decode(each.findtext("{*}Prefix", ""))
        if _UNUSABLE.search(prefix[:-1]):
            keys.unusable.append(prefix)
        else:
            keys.prefixes.append(prefix[:-1])
    return token
