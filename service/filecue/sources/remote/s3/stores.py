"""From the settings and the environment to a store of the client's."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store

from filecue.config.s3 import S3 as Settings  # noqa: N811

CONNECT_SECONDS, READ_SECONDS = 5, 30
_KEYS = ("access_key_id", "secret_access_key", "session_token")


def make_store(bucket: str, settings: Settings, url: str = "", headers: Mapping[str, str] | None = None) -> S3Store:
    """Blocks. With a `url`, each request goes there, whatever its key. `headers` are sent with each, and signed."""
    # The client signs no query that it is given, but keeps its endpoint's. What it appends is a fragment.
    endpoint = f"{url}#" if url else _endpoint(settings)
    region = _setting(settings, "region", "AWS_REGION", "AWS_DEFAULT_REGION")
    # The client reads the environment too, and prefers the second name. Not all stores delete in bulk.
    given = {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint, "region": region, "disable_bulk_delete": True}
    config: Any = {key: value for key, value in given.items() if value}
    config |= {"copy_if_not_exists": "header:If-None-Match:*"}
    config |= {"virtual_hosted_style_request": True} if url else {}
    # A download may take long, as long as it goes on.
    options: Any = {
        "allow_http": endpoint.startswith("http://"),
        "timeout": timedelta(days=1),
        "read_timeout": timedelta(seconds=READ_SECONDS),
        "connect_timeout": timedelta(seconds=CONNECT_SECONDS),
    }
    options |= {"default_headers": dict(headers)} if headers else {}
    retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
    keys = _credentials(settings)
    try:
        options |= {"root_certificate": Path(settings.ca_file).read_bytes()} if settings.ca_file else {}
        return S3Store(bucket, config=config, client_options=options, retry_config=retries, credential_provider=keys)
    except OSError as error:
        raise ValueError(f"s3.ca_file: can't read {settings.ca_file}: {error.strerror}") from None
    except (BaseError, ValueError) as error:
        if "root_certificate" in str(error):
            raise ValueError(f"s3.ca_file: {settings.ca_file} holds no PEM certificate") from None
        raise ValueError(f"s3: {str(error).partition(chr(10))[0]}") from None


def _setting(settings: Settings, key: str, *variables: str) -> str:
    """The client panics at what doesn't fit into a header or a URL, such as the newline that ends many secrets."""
    values = (getattr(settings, key), *map(os.environ.get, variables))
    value: str = next(filter(None, values), "").strip()
    if key != "secret_access_key" and not re.fullmatch(r"[\w-]*" if key == "region" else "[!-~]*", value, re.ASCII):
        raise ValueError(f"s3.{key}: it holds a space or another character that it can't have")
    return value


def _endpoint(settings: Settings) -> str:
    endpoint = _setting(settings, "endpoint", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT").rstrip("/")
    with suppress(ValueError):
        is_url = re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", endpoint) and urlsplit(endpoint).hostname
        if not endpoint or (is_url and urlsplit(endpoint).port != 0):
            return endpoint
    raise ValueError('s3.endpoint: write it, or AWS_ENDPOINT_URL, like "https://s3.example.com:9000"')


def _credentials(settings: Settings) -> Any:
    """None leaves the client to find a role. Keys that are settings don't get the token of other keys."""
    key_id, secret, token = (_setting(settings, key, f"AWS_{key.upper()}") for key in _KEYS)
    if bool(key_id) != bool(secret):
        raise ValueError(f"s3.{_KEYS[bool(key_id)]}: missing; it goes with {_KEYS[not key_id]}")
    if settings.access_key_id and not settings.session_token:
        token = ""
    keys = {"access_key_id": key_id, "secret_access_key": secret, "token": token or None, "expires_at": None}
    return (lambda: keys) if key_id else None
