import asyncio
from datetime import UTC

from tests.apps.jobs import Queue


def test_a_name_waits_only_once(place):
    async def scenario():
        async with Queue(*place) as queue:
            assert [await queue.add("mail"), await queue.add("mail")] == [True, False]
            await queue.add("urgent", priority=9)
            first, second = await queue.claim("w"), await queue.claim("w")
            assert (first["name"], second["name"], first["since"].tzinfo.utcoffset(None)) == (
                ("urgent", "mail", UTC.utcoffset(None))
            )
            assert await queue.add("mail")
            await queue.finish(first)
            assert await queue.states() == {"running": 1, "waiting": 1}
            assert await queue.archive.distinct("name") == ["urgent"]

    asyncio.run(scenario())


def test_no_job_is_claimed_twice(place):
    async def scenario():
        async with Queue(*place) as queue:
            await asyncio.gather(*(queue.add(name) for name in "edcba"))
            claimed = await asyncio.gather(*(queue.claim(f"w{n}") for n in range(7)))
            assert sorted(job["name"] for job in claimed if job) == list("abcde")
            assert await queue.names() == list("abcde")

    asyncio.run(scenario())
