"""A shop on plain pymongo."""

from gridfs import GridFSBucket
from pymongo import MongoClient, UpdateOne

STOCK_RULES = {
    "required": ["sku", "stock"],
    "properties": {"stock": {"bsonType": "int", "minimum": 0}},
}


class Shop:
    def __init__(self, uri, database):
        self.client = MongoClient(uri)
        self.db = self.client[database]
        self.db.create_collection("products", validator={"$jsonSchema": STOCK_RULES})
        self.db.products.create_index("sku", unique=True)
        self.db.create_collection("orders")
        self.photos = GridFSBucket(self.db, "photos")

    def restock(self, delivery):
        """Adds to the stock of each product, and enters those that are new."""
        return self.db.products.bulk_write(
            [
                UpdateOne(
                    {"sku": sku}, {"$inc": {"stock": n}, "$setOnInsert": {"price": price}}, True
                )
                for sku, n, price in delivery
            ],
            ordered=False,
        )

    def stock(self):
        return {product["sku"]: product["stock"] for product in self.db.products.find()}

    def order(self, customer, basket):
        """Takes all of the basket from stock, or none of it."""

        def place(session):
            lines = [{"sku": sku, "n": n, "sent": False} for sku, n in basket.items()]
            order = self.db.orders.insert_one({"by": customer, "lines": lines}, session=session)
            for sku, n in basket.items():
                self.db.products.update_one({"sku": sku}, {"$inc": {"stock": -n}}, session=session)
            return order.inserted_id

        with self.client.start_session() as session:
            return session.with_transaction(place)

    def send(self, order, skus):
        """Marks lines as sent, and gives the first that is still waiting."""
        after = self.db.orders.find_one_and_update(
            {"_id": order},
            {"$set": {"lines.$[line].sent": True}},
            {"lines": {"$elemMatch": {"sent": False}}},
            array_filters=[{"line.sku": {"$in": skus}}],
            return_document=True,
        )
        return after["lines"][0]["sku"] if "lines" in after else None

    def spending(self):
        cost = {"$multiply": ["$lines.n", {"$first": "$product.price"}]}
        join = {"from": "products", "localField": "lines.sku", "foreignField": "sku"}
        return self.db.orders.aggregate(
            [
                {"$unwind": "$lines"},
                {"$lookup": {**join, "as": "product"}},
                {"$group": {"_id": "$by", "spent": {"$sum": cost}}},
                {"$sort": {"spent": -1}},
            ]
        ).to_list()
