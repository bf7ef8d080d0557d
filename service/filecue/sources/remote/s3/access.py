"""Where a bucket is and whose keys open it, from the settings, the environment and AWS's files."""

import asyncio
import math
import os
import re
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from filecue.config.s3 import S3 as Settings  # noqa: N811
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.s3.signing import DEFAULT_REGION, Credentials
from filecue.system.threads import in_thread

if TYPE_CHECKING:
    from filecue.sources.remote.s3.profiles import Profile

_KEYS = ("access_key_id", "secret_access_key", "session_token")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
# By the first part of a region's name: China, and the European Sovereign Cloud.
_DOMAINS = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}
# botocore renews keys ten minutes or more before they expire, if it is asked.
_RECHECK_SECONDS = 60
# So that a burst of failing requests doesn't start a process or a login each.
_LEAST_SECONDS_APART = 2
_LOOKUP_SECONDS = 60


class Access:
    def __init__(self, bucket: str, settings: Settings) -> None:
        """Read files, and ask no server. Raises ValueError, starting with the key that is at fault."""
        region = _setting(settings, "region", "AWS_REGION", "AWS_DEFAULT_REGION")
        endpoint = _setting(settings, "endpoint", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        is_hosted = settings.virtual_hosted
        given = None if settings.profile else _given_credentials(settings)
        self.keys: GivenKeys | FoundKeys
        if given:
            self.keys = GivenKeys(given, "the settings" if settings.access_key_id else "AWS_ACCESS_KEY_ID")
        else:
            from filecue.sources.remote.s3.profiles import Profile

            profile = Profile(settings.profile, region)
            self.keys = FoundKeys(profile)
            region = _checked("region", profile.region)
            endpoint = endpoint or profile.settings.get("endpoint_url", "")
            for_s3 = profile.settings.get("s3")
            if is_hosted is None and isinstance(for_s3, dict):
                is_hosted = for_s3.get("addressing_style") == "virtual"

        self.region = region or DEFAULT_REGION
        if not endpoint and not re.fullmatch(r"[a-z0-9-]+", bucket):
            # AWS's certificates cover no name with a dot, and its oldest buckets can have names that no host can.
            is_hosted = False
        self.is_hosted = bool(is_hosted)
        address = urlsplit(_checked_endpoint(endpoint or _aws_endpoint(self.region)))
        self.scheme = address.scheme
        self.host = address.netloc.lower().removesuffix(_DEFAULT_PORTS[self.scheme])
        # The path of the bucket, with no `/` at the end.
        self.path = address.path
        if not is_hosted:
            self.path += f"/{bucket}"
        elif re.fullmatch(r"\[.*|[\d.:]+", self.host):
            raise ValueError("s3.virtual_hosted: it needs an endpoint with a host name, and not an IP address")
        else:
            self.host = f"{bucket.lower()}.{self.host}"


class GivenKeys:
    """Keys that never change."""

    def __init__(self, credentials: Credentials, origin: str) -> None:
        self._credentials = credentials
        self.origin = origin

    async def current(self, refused: Credentials | None = None) -> Credentials:
        return self._credentials


class FoundKeys:
    """Keys from a profile or a role, which are looked up on a thread and renewed."""

    def __init__(self, profile: "Profile") -> None:
        self._profile = profile
        self._lookup: asyncio.Future[Credentials] | None = None
        self._began = -math.inf

    @property
    def origin(self) -> str:
        return self._profile.origin

    async def current(self, refused: Credentials | None = None) -> Credentials:
        """Return the keys to use. `refused` are those that the store has just turned down. Raises Unreachable."""
        if self._lookup is None or self._is_stale(self._lookup, refused):
            self._lookup = in_thread(partial(self._profile.credentials, anew=refused is not None))
            self._began = time.monotonic()
        lookup = self._lookup
        if not lookup.done():
            await asyncio.wait([lookup], timeout=_LOOKUP_SECONDS)
        if not lookup.done():
            raise Unreachable(f"the profile or the role has given no keys within {_LOOKUP_SECONDS} seconds")
        try:
            return lookup.result()
        except ValueError as error:
            raise Unreachable(str(error)) from None

    def _is_stale(self, lookup: "asyncio.Future[Credentials]", refused: Credentials | None) -> bool:
        age = time.monotonic() - self._began
        if not lookup.done():
            return age > 5 * _LOOKUP_SECONDS
        is_useless = lookup.exception() is not None or lookup.result() == refused
        return age > (_LEAST_SECONDS_APART if is_useless else _RECHECK_SECONDS)


def _setting(settings: Settings, key: str, *variables: str) -> str:
    """Return the setting or else the first variable that is set, without the newline that ends many secrets."""
    values = (getattr(settings, key), *map(os.environ.get, variables))
    return _checked(key, next(filter(None, values), "").strip())


def _checked(key: str, value: str) -> str:
    """Refuse what doesn't fit into a header or a URL."""
    if key != "secret_access_key" and not re.fullmatch(r"[\w-]*" if key == "region" else "[!-~]*", value, re.ASCII):
        raise ValueError(f"s3.{key}: it holds a space or another character that it can't have")
    return value


def _aws_endpoint(region: str) -> str:
    return f"https://s3.{region}.{_DOMAINS.get(region.partition('-')[0], 'amazonaws.com')}"


def _checked_endpoint(endpoint: str) -> str:
    with suppress(ValueError):
        is_url = re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", endpoint) and urlsplit(endpoint).hostname
        if is_url and urlsplit(endpoint).port != 0:
            return endpoint.rstrip("/")
    raise ValueError('s3.endpoint: write it, or AWS_ENDPOINT_URL, like "https://s3.example.com:9000"')


def _given_credentials(settings: Settings) -> Credentials | None:
    """Return the keys in the settings or the environment. Those that are settings don't get the token of others."""
    key_id, secret, token = (_setting(settings, key, f"AWS_{key.upper()}") for key in _KEYS)
    if bool(key_id) != bool(secret):
        raise ValueError(f"s3.{_KEYS[bool(key_id)]}: missing; it goes with {_KEYS[not key_id]}")
    if settings.access_key_id and not settings.session_token:
        token = ""
    return Credentials(key_id, secret, token) if key_id else None
