"""The ten jobs in Polars, from a list of dicts or from a ready frame, to a list of dicts."""

import polars as pl
from polars import col

from benchmarks.workloads import CUTOFF, PRODUCTS, Doc

_READERS = {
    "customer_id": lambda docs: [d["customer"]["id"] for d in docs],
    "customer_name": lambda docs: [d["customer"]["name"] for d in docs],
    "coupon": lambda docs: [d.get("coupon") for d in docs],
}


def frame(docs: list[Doc], fields: list[str]) -> pl.DataFrame:
    """Only the given fields are converted."""
    return pl.DataFrame(
        {f: _READERS[f](docs) if f in _READERS else [d[f] for d in docs] for f in fields}
    )


def _totals(df):
    price = col("price")
    figures = {"total": price.sum(), "avg": price.mean(), "min": price.min(), "max": price.max()}
    return df.group_by(_id="store").agg(n=pl.len(), **figures).sort("_id")


def _pricing(df):
    net = (col("price") * col("qty") * (1 - col("discount"))).sum()
    groups = df.filter(col("at") < CUTOFF).group_by("store", "status")
    sums = groups.agg(col("qty").sum(), net=net).sort("store", "status")
    return sums.select(pl.struct("store", "status").alias("_id"), "qty", "net")


def _filtered(df):
    kept = df.filter(
        col("status") == "paid", col("discount").is_between(0.05, 0.07), col("qty") < 24
    )
    return kept.select(_id=None, saved=(col("price") * col("discount")).sum())


def _top_ten(df):
    return df.sort("price", "_id", descending=[True, False]).head(10).select("_id", "price")


def _tags(df):
    tags = df.select(_id=col("tags").explode()).drop_nulls()
    return tags.group_by("_id").agg(n=pl.len()).sort("_id")


def _monthly(df):
    groups = df.group_by(y=col("at").dt.year(), m=col("at").dt.month())
    sums = groups.agg(total=col("price").sum()).sort("y", "m")
    return sums.select(pl.struct("y", "m").alias("_id"), "total")


def _customers(df):
    sums = df.group_by(_id="customer_id").agg(col("qty").sum())
    return sums.sort("qty", "_id", descending=[True, False]).head(100)


def _reshape(df):
    return df.select(
        "_id",
        label=col("store") + "/" + col("customer_name").str.to_uppercase(),
        total=col("price") * col("qty"),
        code=col("coupon").fill_null("none"),
        size=pl.when(col("qty") > 25).then(pl.lit("large")).otherwise(pl.lit("small")),
    )


def _join(df):
    joined = df.select("product", "qty").join(
        pl.LazyFrame(PRODUCTS), left_on="product", right_on="_id"
    )
    return joined.group_by(_id="category").agg(col("qty").sum()).sort("_id")


def _running(df):
    return df.sort("store", "at", "_id").select("_id", run=col("qty").cum_sum().over("store"))


# Each job's fields, and its query.
JOBS = {
    "totals_by_store": (["store", "price"], _totals),
    "pricing_summary": (["at", "store", "status", "qty", "price", "discount"], _pricing),
    "filtered_sum": (["status", "discount", "qty", "price"], _filtered),
    "top_ten": (["_id", "price"], _top_ten),
    "tag_counts": (["tags"], _tags),
    "monthly_totals": (["at", "price"], _monthly),
    "best_customers": (["customer_id", "qty"], _customers),
    "reshape": (["_id", "store", "customer_name", "price", "qty", "coupon"], _reshape),
    "join_and_group": (["product", "qty"], _join),
    "running_total": (["_id", "store", "at", "qty"], _running),
}


def on_frame(name: str, ready: pl.DataFrame) -> list[Doc]:
    return JOBS[name][1](ready.lazy()).collect().to_dicts()


def on_list(name: str, docs: list[Doc]) -> list[Doc]:
    return on_frame(name, frame(docs, JOBS[name][0]))
