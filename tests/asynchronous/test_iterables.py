"""`aggregate_async` over lists, generators and asynchronous iterables."""

import asyncio
import gc
import itertools
import threading
from functools import wraps

import pytest

import aggpipe
from aggpipe import AggregationError, aggregate_async

COUNT = [{"$count": "n"}]


def in_loop(test):
    """Runs an asynchronous test, after which no task or thread of a run may be left."""

    async def checked(*arguments, **fixtures):
        async with asyncio.timeout(120):
            await test(*arguments, **fixtures)
            gc.collect()
            while any(thread.name == "aggpipe-async" for thread in threading.enumerate()):
                await asyncio.sleep(0.01)
        assert not [task for task in asyncio.all_tasks() if "aggpipe" in repr(task.get_coro())]

    return wraps(test)(lambda *given, **named: asyncio.run(checked(*given, **named)))


class Numbers:
    """Counts what is taken from it. After `quiet_from` documents it waits for ever."""

    def __init__(self, count=10**9, quiet_from=None):
        self.count, self.quiet_from, self.taken, self.is_closed = count, quiet_from, 0, False
        self.is_quiet = asyncio.Event()

    async def __aiter__(self):
        document = {"seen": []}  # which it changes and gives again
        try:
            async with asyncio.timeout(None):  # which must end in the task that it began in
                for document["n"] in range(self.count):
                    if self.taken == self.quiet_from:
                        self.is_quiet.set()
                        await asyncio.Future()
                    self.taken += 1
                    document["seen"][:] = [document["n"]]
                    yield document
        finally:
            self.is_closed = True


@pytest.mark.parametrize("pipeline", [[], [{"$sort": {"n": -1}}], [{"$skip": 9}, {"$limit": 99}]])
@in_loop
async def test_every_way_of_reading_gives_what_aggregate_does(pipeline):
    documents = [{"seen": [n], "n": n} for n in range(1200)]
    expected = aggpipe.aggregate(documents, pipeline).to_list()
    for source in lambda: documents, lambda: iter(documents), lambda: Numbers(1200):
        assert [each async for each in await aggregate_async(source(), pipeline)] == expected
        cursor = await aggregate_async(source(), pipeline)
        assert [await cursor.next(), *await cursor.to_list(2), *await cursor.to_list()] == expected
        assert await cursor.to_list() == await cursor.to_list(1) == []


@in_loop
async def test_joins_tables_and_files(tmp_path):
    join = {"from": "other", "localField": "n", "foreignField": "n", "as": "found"}
    pipeline = [{"$lookup": join}, {"$project": {"k": {"$size": "$found"}}}]
    cursor = await aggregate_async(Numbers(3), pipeline, collections={"other": Numbers(2)})
    assert await cursor.write(path := tmp_path / "out.jsonl") == 3
    assert (await (await aggregate_async(path, [])).to_pandas())["k"].tolist() == [1, 1, 0]


@in_loop
async def test_a_stream_is_read_no_further_than_needed():
    numbers = Numbers()
    assert len(await (await aggregate_async(numbers, [{"$limit": 3}])).to_list()) == 3
    assert numbers.taken == 3 and numbers.is_closed
    async with await aggregate_async(numbers := Numbers(), [{"$set": {"m": 1}}]) as cursor:
        assert [(await cursor.next())["n"] for _ in range(2)] == [0, 1]
    assert numbers.taken == 2 and numbers.is_closed


@in_loop
async def test_the_loop_runs_while_the_engine_does():
    is_ticking = threading.Event()
    call = {"$function": {"body": lambda: is_ticking.wait(60), "args": []}}
    task = asyncio.create_task((await aggregate_async([{}], [{"$set": {"v": call}}])).to_list())
    await asyncio.sleep(0.05)
    is_ticking.set()
    assert await task == [{"v": True}]


@pytest.mark.parametrize("pipeline", [COUNT, [{"$match": {"n": -1}}]])
@pytest.mark.parametrize("read", ["to_list", "next"])
@in_loop
async def test_cancelling_ends_the_run_and_closes_the_source(pipeline, read):
    cursor = await aggregate_async(numbers := Numbers(quiet_from=5), pipeline)
    task = asyncio.create_task(getattr(cursor, read)())
    await numbers.is_quiet.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await cursor.close()
    assert numbers.is_closed
    with pytest.raises(AggregationError, match="cancelled"):
        await cursor.to_list()


@pytest.mark.parametrize("source", [lambda: itertools.repeat({}), Numbers, lambda: [{}] * 10**6])
@in_loop
async def test_a_timeout_stops_a_run_that_never_waits(source):
    slow = {"$size": {"$range": [0, {"$toInt": {"$multiply": [{"$rand": {}}, 2000]}}]}}
    cursor = await aggregate_async(source(), [{"$match": {"$expr": {"$lt": [slow, 0]}}}])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(cursor.to_list(), 0.1)


@in_loop
async def test_a_dropped_cursor_ends_its_run():
    async for _ in await aggregate_async(numbers := Numbers(), []):
        break
    while not numbers.is_closed:
        await asyncio.sleep(0.01)


@in_loop
async def test_failures_come_after_the_results_before_them_and_stay():
    async def failing():
        yield {"n": 1}
        raise TimeoutError("of the source")

    inverse = [{"$project": {"n": {"$divide": [1, "$n"]}}}]
    for source, error in (failing(), TimeoutError), ([{"n": 1}, {"n": 0}], AggregationError):
        cursor = await aggregate_async(source, inverse)
        assert await cursor.next() == {"n": 1}
        for read in cursor.next, cursor.to_list, cursor.next:
            with pytest.raises(error):
                await read()
    with pytest.raises(AggregationError, match=r"did you mean \$match"):
        await aggregate_async(Numbers(), [{"$mach": {}}])


@in_loop
async def test_tasks_may_share_a_cursor():
    cursor = await aggregate_async(Numbers(300), [])

    async def read():
        return [each["n"] async for each in cursor]

    assert sorted(itertools.chain(*await asyncio.gather(read(), read()))) == [*range(300)]


def test_aggregate_names_the_remedy():
    with pytest.raises(AggregationError, match="use aggregate_async"):
        aggpipe.aggregate(Numbers(), [])
