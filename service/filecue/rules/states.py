"""The `state` setting: a file for SQLite, or a URL for PostgreSQL."""

from urllib.parse import parse_qsl, unquote, urlsplit

_SCHEMES = ("postgresql://", "postgres://")
_EXAMPLE = (
    "write it like postgresql://user:password@host:5432/database, with @ : / ? # % in a password as %40 and so on"
)


def is_url(state: str) -> bool:
    return state.startswith(_SCHEMES)


def check(url: str) -> None:
    """Raises ValueError, which holds nothing of the URL."""
    try:
        parts = urlsplit(url)
        ports = [host.rpartition("]")[2].partition(":")[2] for host in parts.netloc.rpartition("@")[2].split(",")]
        # Where the @ lands when a password has a / or a ? in it.
        astray = parts.path + "".join(name for name, _ in parse_qsl(parts.query, keep_blank_values=True))
        is_sound = all(0 < int(port) < 65536 for port in ports if port) and parts.netloc.count("@") < 2
        is_sound = is_sound and "@" not in astray and "#" not in url and url.isprintable() and " " not in url
    except ValueError:
        is_sound = False
    if not is_sound:
        raise ValueError(f"is no valid URL; {_EXAMPLE}")


def shown(state: str) -> str:
    """Without the password, and without the options, which may hold one."""
    if not is_url(state):
        return state
    parts = urlsplit(state)
    login, at, hosts = parts.netloc.rpartition("@")
    return f"{parts.scheme}://{login.partition(':')[0]}{at}{hosts}{parts.path}"


def variables(state: str) -> list[str]:
    """The environment variables from which it takes a secret."""
    if not is_url(state):
        return []
    parts = urlsplit(state)
    return [] if parts.password or "password" in dict(parse_qsl(parts.query)) else ["PGPASSWORD"]


def passwords(state: str) -> list[str]:
    if not is_url(state):
        return []
    parts = urlsplit(state)
    given = parts.password or ""
    return [given, unquote(given), *(value for name, value in parse_qsl(parts.query) if "password" in name)]
