import asyncio

from filecue.system.countdown import Countdown


async def test_each_wait_lasts_from_its_own_start_and_a_stopped_one_never_ends():
    loop, countdown, ended = asyncio.get_running_loop(), Countdown(0.05), asyncio.Queue()

    def start(key):
        countdown.start(key, lambda began: ended.put_nowait((key, loop.time() - began >= 0.049)), loop.time())

    start("stopped")
    countdown.stop("stopped")
    await asyncio.sleep(0.02)
    start("second")
    start("third")
    assert [await ended.get(), await ended.get()] == [("second", True), ("third", True)]

    start("after a rest")
    assert await ended.get() == ("after a rest", True)
