"""What a replica writes after the others have taken its sources, but not its attempts."""

import asyncio

from filecue.app.holding import store_for
from filecue.config.load import load
from filecue.system.clock import Clock
from tests.support.postgres import query


def test_of_the_writes_that_waited_only_those_of_work_that_goes_on_are_committed(postgres, tmp_path):
    url = postgres.new_database()
    config = {"triggers": {"t": {"path": str(tmp_path), "job": "j"}}, "jobs": {"j": {"command": "true"}}}
    settings = load(None, {}, config | {"state": url, "lease": "6s"})

    async def write_without_a_lease():
        async with store_for(settings, Clock()) as (store, replica):

            async def cancel_the_work_on_sources():
                for_a_source.cancel()

            replica.on_sources_lost = cancel_the_work_on_sources
            query(url, "DELETE FROM replicas WHERE owner LIKE 'lease:%'")
            for_a_source = store.sessions.begin("for a source", 60)
            await store.sessions.begin("for an attempt", 60)

    asyncio.run(asyncio.wait_for(write_without_a_lease(), 30))
    assert query(url, "SELECT hash FROM sessions") == [("for an attempt",)]
