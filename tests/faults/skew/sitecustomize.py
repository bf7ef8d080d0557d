"""Sets the wall clock of the Python processes that have this folder on their PYTHONPATH, and of no others.

$CLOCK_SKEW names a file that holds the offset in seconds, as one double. A change to it takes effect at once.
"""

import mmap
import os
import time

with open(os.environ["CLOCK_SKEW"], "rb") as file:
    _offset = memoryview(mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)).cast("d")
_time, _time_ns = time.time, time.time_ns
time.time = lambda: _time() + _offset[0]
time.time_ns = lambda: _time_ns() + int(_offset[0] * 1e9)
