"""AWS's Signature Version 4, for S3. The path is signed and sent as it is, with no part resolved."""

import hashlib
import hmac
import time
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

DEFAULT_REGION = "us-east-1"
_ALGORITHM = "AWS4-HMAC-SHA256"
# Proxies rewrite it, and so does Google's front end.
_UNSIGNED = "accept-encoding"


class Credentials(NamedTuple):
    key_id: str
    secret: str
    token: str

    def __repr__(self) -> str:
        return "Credentials(…)"


class Request(NamedTuple):
    method: str
    # These two are percent-encoded.
    path: str
    query: str
    # Their names are in lower case, and `host` is among them.
    headers: Mapping[str, str]
    body: bytes


def encode_path(text: str) -> str:
    return quote(text, errors="surrogateescape")


def encode_query(query: Mapping[str, str]) -> str:
    """Write a query in the form in which it is signed."""
    return "&".join(f"{name}={quote(query[name], safe='', errors='surrogateescape')}" for name in sorted(query))


def signed_headers(request: Request, credentials: Credentials, region: str, now: float) -> dict[str, str]:
    """Return the request's headers, with those that date and sign it."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    body_digest = hashlib.sha256(request.body).hexdigest()
    headers = {**request.headers, "x-amz-date": stamp, "x-amz-content-sha256": body_digest}
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token

    names = sorted(headers.keys() - {_UNSIGNED})
    lines = [f"{name}:{b' '.join(headers[name].encode().split()).decode()}" for name in names]
    canonical = "\n".join([request.method, request.path, request.query, *lines, "", ";".join(names), body_digest])
    scope = f"{stamp[:8]}/{region}/s3/aws4_request"
    statement = "\n".join([_ALGORITHM, stamp, scope, hashlib.sha256(canonical.encode()).hexdigest()])

    key = f"AWS4{credentials.secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    signature = hmac.digest(key, statement.encode(), "sha256").hex()
    proof = f"Credential={credentials.key_id}/{scope}, SignedHeaders={';'.join(names)}, Signature={signature}"
    return headers | {"authorization": f"{_ALGORITHM} {proof}"}
