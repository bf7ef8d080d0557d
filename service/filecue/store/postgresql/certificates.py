"""The TLS context for a server that is to be verified. asyncpg's own would not trust an intermediate authority."""

import os
import ssl
from collections.abc import Mapping

from filecue.system import tls

_VERIFYING_MODES = ("require", "verify-ca", "verify-full")


def context_for(options: Mapping[str, str]) -> ssl.SSLContext | None:
    """Return the context that a URL's options ask for, or None to leave it to asyncpg.

    Raises OSError for a file that can't be loaded, and ValueError for an unknown protocol version.
    """
    mode = _setting(options, "sslmode")
    authorities = _file(options, "sslrootcert", "root.crt")
    # A service file may hold further TLS settings, and only asyncpg reads it.
    if mode not in _VERIFYING_MODES or not authorities or "service" in options:
        return None
    context = tls.client_context(authorities)
    context.check_hostname = mode == "verify-full"
    context.set_alpn_protocols(["postgresql"])
    if revocations := _file(options, "sslcrl", "root.crl"):
        context.load_verify_locations(revocations)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if certificate := _file(options, "sslcert", "postgresql.crt"):
        key = _file(options, "sslkey", "postgresql.key")
        # With no password at all, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(certificate, key, options.get("sslpassword", ""))
    if lowest := _setting(options, "ssl_min_protocol_version"):
        context.minimum_version = _protocol_version(lowest)
    if highest := _setting(options, "ssl_max_protocol_version"):
        context.maximum_version = _protocol_version(highest)
    return context


def _setting(options: Mapping[str, str], name: str) -> str | None:
    """Return an option from the URL, or else from its variable, such as PGSSLMODE."""
    return options.get(name) or os.environ.get("PG" + name.replace("_", "").upper())


def _file(options: Mapping[str, str], name: str, default_name: str) -> str | None:
    """Return the path that a setting gives, or else that of libpq's default file if it exists."""
    default = os.path.expanduser(f"~/.postgresql/{default_name}")
    return _setting(options, name) or (default if os.path.exists(default) else None)


def _protocol_version(name: str) -> ssl.TLSVersion:
    version = ssl.TLSVersion.__members__.get(name.replace(".", "_"))
    if version is None or not name.startswith("TLS"):
        raise ValueError(f"there is no TLS version {name}; write TLSv1.2 or TLSv1.3")
    return version
