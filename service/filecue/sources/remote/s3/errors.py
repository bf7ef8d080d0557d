"""The ways in which a request fails. Their texts never quote the store's message, which can hold a key's id."""

import re
from collections.abc import Mapping

_ERROR = re.compile(rb"\s*(<\?xml[^>]*>)?\s*<Error[\s>]")
_CODE = re.compile(rb"<Code>([\w.]{1,64})</Code>")
_NEEDS_HOST = "set s3.virtual_hosted = true"
_EXPIRED = "the session token has expired or is not valid; s3.profile or a role gives keys that are renewed"
_KEY_ADVICE = {
    "InvalidAccessKeyId": "check s3.access_key_id",
    "SignatureDoesNotMatch": "check s3.secret_access_key",
    "ExpiredToken": _EXPIRED,
    "InvalidToken": _EXPIRED,
    "TokenRefreshRequired": _EXPIRED,
}
_STORE_ADVICE = _KEY_ADVICE | {
    "NoSuchBucket": "check the bucket's name",
    "AuthorizationHeaderMalformed": "check s3.region",
    "RequestTimeTooSkewed": "check this machine's clock",
    "SecondLevelDomainForbidden": _NEEDS_HOST,
    "PathStyleDomainForbidden": _NEEDS_HOST,
    "VirtualHostDomainRequired": _NEEDS_HOST,
}
_ADVICE = _STORE_ADVICE | {"InvalidObjectState": "the object is archived, and has to be restored"}


class RequestError(Exception):
    """A request has failed, and it is not yet known whether that concerns its key or the whole store."""

    # Another try may well succeed.
    is_passing = True
    # If a listing fails so, nothing can be done in the bucket.
    is_of_store = True
    # The request may only have taken too long for the store or a gateway.
    is_cut_off = True


class NoAnswerError(RequestError):
    """The store has taken the connection, and then sent no whole answer."""


class RefusalError(RequestError):
    """The store has answered with an error, which may lie inside a 200."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        found = _CODE.search(body[:4096])
        self.status = status
        self.headers = headers
        self.code = found[1].decode() if found else ""
        self.is_throttled = status == 429 or self.code == "SlowDown"
        self.is_unsupported = status == 501 or self.code == "NotImplemented"
        self.refuses_keys = self.code in _KEY_ADVICE
        has_failed = (status >= 500 and not self.is_unsupported) or self.code in ("InternalError", "RequestTimeout")
        self.is_passing = has_failed or self.is_throttled
        self.is_of_store = self.is_passing or self.code in _STORE_ADVICE or 300 <= status < 400
        self.is_cut_off = status in (502, 504, 524)
        super().__init__("; ".join(filter(None, [f"the store answered {self.code or status}", self._advice()])))

    def _advice(self) -> str:
        region = self.headers.get("x-amz-bucket-region", "")
        is_misplaced = 300 <= self.status < 400 or self.code == "AuthorizationHeaderMalformed"
        if is_misplaced and re.fullmatch(r"[\w-]{1,40}", region):
            return f'the bucket is in another region; set s3.region = "{region}"'
        if 300 <= self.status < 400:
            return "the bucket is elsewhere; check s3.region and s3.endpoint"
        return _ADVICE.get(self.code, "")


def holds_error(body: bytes) -> bool:
    """Say whether this body is an error, as it can be when a store sends its status before it knows the outcome."""
    return _ERROR.match(body) is not None
