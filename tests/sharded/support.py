"""What the tests of this package share."""


def shard(collection, key):
    collection.database.client.admin.command("shardCollection", collection.full_name, key=key)
    return collection


def entry(collection):
    """What the config server says of a sharded collection."""
    return collection.database.client.config.collections.find_one(collection.full_name)
