"""The two clocks. Guard windows and delays use `monotonic`; only what is stored or shown uses `wall`."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Clock(NamedTuple):
    monotonic: Callable[[], float] = time.monotonic
    wall: Callable[[], float] = time.time
