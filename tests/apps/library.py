"""A lending library on Beanie."""

from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

from beanie import DecimalAnnotation, Document, Indexed, Link, View, init_beanie
from beanie.operators import Inc
from pydantic import Field
from pymongo import AsyncMongoClient


class Book(Document):
    isbn: Annotated[str, Indexed(unique=True)]
    genre: str
    copies: int = 1
    price: DecimalAnnotation = Decimal("9.90")

    class Settings:
        use_revision = True
        use_state_management = True


class Loan(Document):
    id: UUID = Field(default_factory=uuid4)
    reader: str
    book: Link[Book]


class Shelf(View):
    genre: str = Field(alias="_id")
    copies: int

    class Settings:
        source = Book
        pipeline = [{"$group": {"_id": "$genre", "copies": {"$sum": "$copies"}}}]  # noqa: RUF012


@asynccontextmanager
async def opened(uri, database):
    async with AsyncMongoClient(uri) as client:
        await init_beanie(client[database], document_models=[Book, Loan, Shelf])
        yield client


async def lend(isbn, reader):
    """The loan, or None if no copy is left."""
    taken = await Book.find_one(Book.isbn == isbn, Book.copies > 0).update(Inc({Book.copies: -1}))
    if not taken.modified_count:
        return None
    return await Loan(reader=reader, book=await Book.find_one(Book.isbn == isbn)).insert()
