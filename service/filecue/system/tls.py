"""The TLS set-up of every client, which trusts the same certificates on each version of Python."""

import ssl


def client_context(ca_file: str | None = None) -> ssl.SSLContext:
    """Return a context that verifies a server and its name against this file, or else the system's authorities.

    Raises OSError if the file can't be loaded.
    """
    context = ssl.create_default_context(cafile=ca_file)
    accept_private_authorities(context)
    return context


def accept_private_authorities(context: ssl.SSLContext) -> None:
    """Make a context trust what curl and kubectl trust. Signatures, dates and names are checked as before."""
    # Python 3.13 turns this on, and then refuses the many private certificates with no key identifier or key usage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Without this, an intermediate authority in the file counts only together with its root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
