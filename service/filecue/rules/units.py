"""Durations and sizes as people write them."""

import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_TERM = rf"({_NUMBER})\s*(ms|[smhdw])\s*"
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgtp])(i?))?b?", re.IGNORECASE)
_LONGEST = 100 * 365 * 86400


def parse_duration(value: object) -> float:
    """Seconds, from `500ms`, `1h30m` or a plain number."""
    text = format(value, "f") if isinstance(value, float) else str(value).strip()
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{_TERM})+", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
    else:
        raise ValueError('not a duration; write it like "500ms", "10s", "1h30m", "7d" or a number of seconds')
    if seconds > _LONGEST:
        raise ValueError("a duration can be 100 years at most")
    return seconds


def parse_size(value: object) -> int:
    """Bytes, from `10MB`, `10MiB`, `10Mi` or a plain number."""
    match = _SIZE.fullmatch(str(value).strip())
    if not match:
        raise ValueError('not a size; write it like "10MB", "10MiB", "10Mi" or a number of bytes')
    number, prefix, binary = match.groups()
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    return round(float(number) * int((1024 if binary else 1000) ** power))


def format_size(size: int) -> str:
    """Write a number of bytes as a config would, to three digits."""
    amount = float(size)
    for unit in ("bytes", "kB", "MB", "GB"):
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:,.1f} TB"


def format_duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    minutes, rest = divmod(round(seconds, 1), 60)
    hours, minutes = divmod(minutes, 60)
    parts = zip((hours, minutes, round(rest, 1)), "hms", strict=True)
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"
