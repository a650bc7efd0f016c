"""`aggregate_async` over the collections and cursors of pymongo's asynchronous client."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from pymongo import AsyncMongoClient, monitoring

import aggpipe
from aggpipe import aggregate_async
from tests.asynchronous.test_iterables import COUNT, in_loop


class Sent(monitoring.CommandListener, list):
    def started(self, event):
        self.append(event.command)

    succeeded = failed = lambda self, event: None


@pytest.fixture
def shop(mongo_uri, mongo_db):
    """Opens the database with an asynchronous client, and gives the commands that it sends too."""
    mongo_db.sales.insert_many({"_id": n, "k": n % 3} for n in range(300))
    mongo_db.kinds.insert_many({"_id": n, "name": f"k{n}"} for n in range(3))

    @asynccontextmanager
    async def opened():
        async with AsyncMongoClient(mongo_uri, event_listeners=[sent := Sent()]) as client:
            yield client[mongo_db.name], sent

    return opened


async def no_cursor_is_left(mongo_db):
    current = [{"$currentOp": {"idleCursors": True}}, {"$match": {"ns": f"{mongo_db.name}.sales"}}]
    while mongo_db.client.admin.aggregate(current).to_list():
        await asyncio.sleep(0.05)


@pytest.mark.parametrize("pushdown", ["none", "early", "all"])
@in_loop
async def test_pushdown_joins_and_writes(shop, mongo_db, pushdown):
    join = {"from": "kinds", "localField": "_id", "foreignField": "_id", "as": "kind"}
    pipeline = [{"$match": {"_id": {"$lt": 7}}}, {"$sortByCount": "$k"}, {"$lookup": join}]
    pipeline.append({"$sort": {"_id": 1}})
    expected = mongo_db.sales.aggregate(pipeline).to_list()
    async with shop() as (db, sent):
        cursor = await aggregate_async(db.sales, pipeline, pushdown=pushdown)
        assert await cursor.to_list() == expected
        first = next(each for each in sent if each.get("aggregate") == "sales")
        assert (first["pipeline"][:1] == pipeline[:1]) == (pushdown != "none")
        for write in {"$out": "out"}, {"$merge": "merged"}:
            await aggregate_async(db.sales, [*pipeline, write], pushdown=pushdown)
        with pytest.raises(aggpipe.AggregationError, match="use aggregate_async"):
            aggpipe.aggregate(db.sales, [])
    assert mongo_db.out.find().to_list() == mongo_db.merged.find().to_list() == expected


@in_loop
async def test_sessions_databases_and_other_collections(shop):
    async with shop() as (db, _), db.client.start_session() as session:
        await session.start_transaction()
        await db.sales.insert_one({}, session=session)
        assert await (await aggregate_async(db.sales, COUNT, session=session)).next() == {"n": 301}
        await session.abort_transaction()
        assert await (await aggregate_async(db, "db.kinds.count()")).next() == {"count": 3}
        for others in db, {"kinds": db.kinds}, {"kinds": db.kinds.find()}:
            union = await aggregate_async([{}], [{"$unionWith": "kinds"}], collections=others)
            assert len(await union.to_list()) == 4


@pytest.mark.parametrize("as_cursor", [False, True])
@in_loop
async def test_a_cancelled_task_leaves_no_cursor(shop, mongo_db, as_cursor):
    async with shop() as (db, sent):
        source = db.sales.find(batch_size=2) if as_cursor else db.sales
        cursor = await aggregate_async(source, [{"$sort": {"k": 1}}], pushdown="none", batchSize=2)
        task = asyncio.create_task(cursor.to_list())
        while not any("getMore" in each for each in sent):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        await no_cursor_is_left(mongo_db)
        assert sum("getMore" in each for each in sent) < 100


@in_loop
async def test_a_query_that_is_cancelled_before_its_reply_leaves_no_cursor(shop, mongo_db):
    slow = {"$function": {"body": "function () { sleep(300); return 1 }", "args": [], "lang": "js"}}
    async with shop() as (db, sent):
        pipeline = [{"$match": {"$expr": slow}}]
        cursor = await aggregate_async(db.sales, pipeline, pushdown="all", batchSize=2)
        task = asyncio.create_task(cursor.next())
        while not any("aggregate" in each for each in sent):
            await asyncio.sleep(0)
        task.cancel()
        while not any("killCursors" in each for each in sent):
            await asyncio.sleep(0.05)
        await no_cursor_is_left(mongo_db)


@in_loop
async def test_a_change_stream_gives_each_event_as_it_comes(shop, mongo_db):
    async with shop() as (db, sent):
        async with await aggregate_async(db.sales, [{"$changeStream": {}}]) as changes:
            task = asyncio.create_task(changes.next())
            while not any("getMore" in each for each in sent):
                await asyncio.sleep(0.01)
            await db.sales.insert_one({"_id": "new"})
            assert (await task)["documentKey"] == {"_id": "new"}
        await no_cursor_is_left(mongo_db)
