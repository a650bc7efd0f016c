import asyncio
from decimal import Decimal

import pytest
from beanie import BulkWriter
from beanie.exceptions import RevisionIdWasChanged
from pymongo.errors import DuplicateKeyError

from tests.apps.library import Book, Loan, Shelf, lend, opened


def test_lending(place):
    async def scenario():
        async with opened(*place):
            async with BulkWriter() as writer:
                for isbn, genre in ("1", "crime"), ("2", "crime"), ("3", "verse"):
                    await Book.insert_one(Book(isbn=isbn, genre=genre), bulk_writer=writer)
            loan = await lend("1", "ann")
            assert await lend("1", "bob") is None
            found = await Loan.find(Loan.book.genre == "crime", fetch_links=True).to_list()
            assert [(each.id, each.book.price) for each in found] == [(loan.id, Decimal("9.90"))]
            shelves = await Shelf.all().sort("_id").to_list()
            assert [(shelf.genre, shelf.copies) for shelf in shelves] == [
                ("crime", 1),
                ("verse", 1),
            ]

    asyncio.run(scenario())


def test_clashes_and_a_second_start(place):
    async def scenario():
        async with opened(*place):
            mine = await Book(isbn="1", genre="crime").insert()
        async with opened(*place):
            with pytest.raises(DuplicateKeyError):
                await Book(isbn="1", genre="verse").insert()
            yours = await Book.get(mine.id)
            yours.copies, mine.copies = 5, 7
            await yours.save_changes()
            with pytest.raises(RevisionIdWasChanged):
                await mine.save_changes()
            assert await Book.all().sum(Book.copies) == 5

    asyncio.run(scenario())
