"""Calls in a line share a thread, and one that hangs or waits holds up no other for long."""

import asyncio
import threading
import time

import pytest

from filecue.sources.local import lines
from filecue.sources.local.lines import in_line


async def test_calls_of_one_moment_share_a_thread_and_get_their_own_outcomes(monkeypatch):
    monkeypatch.setattr(lines, "_CHECK_SECONDS", 30)
    failing = in_line(lambda: 1 / 0)
    results = await asyncio.gather(
        *(in_line(lambda n=n: (n, time.sleep(0), threading.get_ident())) for n in range(500))
    )
    assert [number for number, _, _ in results] == list(range(500))
    assert len({thread for _, _, thread in results}) == 1
    with pytest.raises(ZeroDivisionError):
        await failing


async def test_calls_that_hang_hold_up_none_before_between_or_after_them():
    released = threading.Event()
    futures = [in_line(released.wait if number % 2 else int) for number in range(41)]
    try:
        async with asyncio.timeout(10):
            assert await asyncio.gather(*futures[::2]) == [0] * 21
            assert await in_line(int) == 0
    finally:
        released.set()
    assert all(await asyncio.wait_for(asyncio.gather(*futures[1::2]), 10))


async def test_slow_calls_end_up_side_by_side():
    def slow():
        time.sleep(0.01)
        return threading.get_ident()

    assert len(set(await asyncio.gather(*(in_line(slow) for _ in range(100))))) > 1


async def test_each_call_is_made_once_whenever_it_joins():
    made = []

    async def caller(number):
        for turn in range(200):
            await in_line(lambda turn=turn: made.append((number, turn)))
            for _ in range(number):
                await asyncio.sleep(0)

    await asyncio.wait_for(asyncio.gather(*map(caller, range(8))), 30)
    assert sorted(made) == [(number, turn) for number in range(8) for turn in range(200)]
