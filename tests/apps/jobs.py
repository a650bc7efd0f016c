"""A queue of jobs on `AsyncMongoClient`."""

from pymongo import AsyncMongoClient, ReturnDocument
from pymongo.errors import DuplicateKeyError


class Queue:
    def __init__(self, uri, database):
        self.client = AsyncMongoClient(uri, tz_aware=True)
        self.jobs, self.archive = self.client[database].jobs, self.client[database].archive

    async def __aenter__(self):
        waiting = {"state": "waiting"}
        await self.jobs.create_index("name", unique=True, partialFilterExpression=waiting)
        return self

    async def __aexit__(self, *_):
        await self.client.close()

    async def add(self, name, priority=0):
        """Says whether it was added: a job of that name may be waiting already."""
        try:
            await self.jobs.insert_one({"name": name, "priority": priority, "state": "waiting"})
        except DuplicateKeyError:
            return False
        return True

    async def claim(self, worker):
        return await self.jobs.find_one_and_update(
            {"state": "waiting"},
            [{"$set": {"state": "running", "worker": worker, "since": "$$NOW"}}],
            sort=[("priority", -1), ("_id", 1)],
            return_document=ReturnDocument.AFTER,
        )

    async def finish(self, job):
        async def move(session):
            done = await self.jobs.find_one_and_delete({"_id": job["_id"]}, session=session)
            await self.archive.insert_one(done, session=session)

        async with self.client.start_session() as session:
            await session.with_transaction(move)

    async def names(self):
        return [job["name"] async for job in self.jobs.find().sort("name").batch_size(2)]

    async def states(self):
        cursor = await self.jobs.aggregate([{"$sortByCount": "$state"}])
        return {row["_id"]: row["count"] for row in await cursor.to_list()}
