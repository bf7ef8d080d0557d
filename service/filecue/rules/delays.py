"""How long to wait: between passes, and between tries."""

import math

LONGEST_DELAY = 600.0
POLL = 10.0
POLL_FOR_CONTROL_FILES = 60.0
POLL_WHILE_NOTIFIED = 300.0
PROBE = 1.0
LONGEST_BACKOFF = 3600.0
LONGEST_RETRY = 10.0
_LONGEST_DOWNLOAD_RETRY = 300.0
_BENEFIT_OF_DOUBT = 60.0
_WASTED_BYTES_A_SECOND = 100_000


def poll_interval(configured: float | None, default: float = POLL, *, notified: bool) -> float:
    if configured is not None:
        return configured
    return POLL_WHILE_NOTIFIED if notified else default


def pass_delay(poll: float, duration: float, running: int) -> float:
    """The adaptive delay after a pass of `duration`, with `running` passes under way, itself included."""
    if duration <= poll:
        return poll
    return min(math.ceil(duration / poll) * poll * running, max(LONGEST_DELAY, poll))


def in_step(now: float, interval: float) -> float:
    """The time after this interval, or up to a tenth of it sooner, so that many sources are due together."""
    return now + interval - now % (interval / 10)


def backoff(base: float, failures: int, jitter: float) -> float:
    """The wait after the job's nth failure. `jitter`, from 0 to 1, adds up to a quarter."""
    doubled = base * 2.0 ** min(failures - 1, 64)
    return min(doubled, max(LONGEST_BACKOFF, base)) * (1 + jitter / 4)


def retry_delay(waited: float) -> float:
    """The wait before another try at something that has been in the way for `waited` seconds."""
    return min(max(waited / 4, 0.25), LONGEST_RETRY)


def after_failed_download(waited: float) -> float:
    """The wait before another try at a file that its server has refused for `waited` seconds."""
    return min(max(waited / 2, 1.0), _LONGEST_DOWNLOAD_RETRY)


def give_way(unanswered: float, until_probe: float) -> float:
    """How long a run that has had no answer for so long leaves the probing to others: it may itself be the cause.

    The wait grows, so that several such runs can't keep all the turns among themselves.
    """
    return max(3 * until_probe, min(unanswered, LONGEST_DELAY)) if unanswered > _BENEFIT_OF_DOUBT else 0.0


def after_wasted_copy(waited: float, size: int) -> float:
    """The wait after a move has copied so many bytes in vain. It doubles, until the tries cost little on average."""
    return min(waited, size / _WASTED_BYTES_A_SECOND, LONGEST_BACKOFF)
