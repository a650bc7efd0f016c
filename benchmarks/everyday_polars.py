"""The eighteen everyday jobs in Polars, from a list of dicts to a list of dicts.

Only the fields that a job computes on are converted. What a result merely carries along, such as
an `_id` or a whole document, is taken from the list by its row number, which is faster.
"""

from collections.abc import Callable
from functools import partial

import polars as pl
from bson import Decimal128, ObjectId
from polars import col

from benchmarks.everyday_jobs import CUSTOMERS, copied
from benchmarks.timing import Jobs
from benchmarks.workloads import Doc

_ITEM = {"sku": pl.String, "qty": pl.Int64, "price": pl.Float64}
_READERS = {
    "country": lambda docs: [d["ship"]["country"] for d in docs],
    "customer": lambda docs: [d["customer"].binary for d in docs],
    "fee": lambda docs: pl.Series([d["fee"].to_decimal() for d in docs], dtype=pl.Decimal(38, 2)),
    "size": lambda docs: [len(d["items"]) for d in docs],
}
_JOBS: dict[str, Callable[[list[Doc]], list[Doc]]] = {}


def in_polars(name: str, docs: list[Doc]) -> Jobs:
    return {"Polars list": partial(_JOBS[name], docs)}


def _job(function):
    return _JOBS.setdefault(function.__name__, function)


def _frame(docs, *fields):
    columns = {f: _READERS[f](docs) if f in _READERS else [d[f] for d in docs] for f in fields}
    return pl.DataFrame(columns).with_row_index("row")


def _items(docs, *fields):
    """A row for each item. Polars builds flat columns much faster than lists of structs."""
    items = [item for d in docs for item in d["items"]]
    return pl.DataFrame({f: pl.Series([i[f] for i in items], dtype=_ITEM[f]) for f in fields})


def _items_by_row(docs, *fields):
    rows = [row for row, d in enumerate(docs) for _ in d["items"]]
    return _items(docs, *fields).with_columns(row=pl.Series(rows))


def _per_order(docs, items, name, value):
    values = items.group_by("row", maintain_order=True).agg(value.alias(name))[name]
    return [{"_id": d["_id"], name: found} for d, found in zip(docs, values.to_list())]


def _counts(frame, key):
    return frame.group_by(_id=key).agg(n=pl.len()).sort("_id")


@_job
def find_whole(docs):
    kept = _frame(docs, "state", "country").filter(state="paid", country="NO")
    return [copied(docs[row]) for row in kept["row"].to_list()]


@_job
def elem_match(docs):
    kept = _items_by_row(docs, "price", "qty").filter(col("price") < 9, col("qty") >= 3)
    return [{"n": kept["row"].n_unique()}]


@_job
def regex(docs):
    return [{"n": _frame(docs, "note")["note"].str.contains("urgent.*gift").sum()}]


@_job
def map_sum(docs):
    items = _items_by_row(docs, "qty", "price")
    return _per_order(docs, items, "total", (col("qty") * col("price")).sum())


@_job
def reduce_units(docs):
    return _per_order(docs, _items_by_row(docs, "qty"), "units", col("qty").sum())


@_job
def filter_items(docs):
    dear = pl.struct(*_ITEM).filter(col("price") > 80)
    return _per_order(docs, _items_by_row(docs, *_ITEM), "dear", dear)


@_job
def sku_revenue(docs):
    groups = _items(docs, *_ITEM).group_by(_id="sku")
    return groups.agg(sold=(col("qty") * col("price")).sum()).sort("_id").to_dicts()


@_job
def per_day(docs):
    days = _counts(_frame(docs, "at"), col("at").dt.date())
    return days.with_columns(col("_id").dt.to_string("%Y-%m-%d")).to_dicts()


@_job
def domains(docs):
    return _counts(_frame(docs, "email"), col("email").str.split("@").list.get(1)).to_dicts()


@_job
def decimal_sum(docs):
    sums = _frame(docs, "country", "fee").group_by("country").agg(col("fee").sum()).sort("country")
    return [{"_id": country, "fees": Decimal128(fees)} for country, fees in sums.rows()]


@_job
def push(docs):
    groups = _frame(docs, "customer").group_by("customer").agg("row").sort("customer")
    return [
        {"_id": ObjectId(key), "orders": [{"no": docs[r]["no"], "at": docs[r]["at"]} for r in rows]}
        for key, rows in groups.rows()
    ]


@_job
def latest_per_customer(docs):
    groups = _frame(docs, "customer", "at", "no").group_by("customer")
    latest = groups.agg(col("row", "no").get(col("at").arg_max())).sort("no")
    return [copied(docs[row]) for row in latest["row"].to_list()]


@_job
def lookup_with_let(docs):
    keys, names = [c["_id"].binary for c in CUSTOMERS], [c["name"] for c in CUSTOMERS]
    customers = pl.DataFrame({"customer": keys, "name": names})
    joined = _frame(docs, "customer").join(customers, "customer", "left", maintain_order="left")
    return [{"_id": d["_id"], "who": who} for d, who in zip(docs, joined["name"].to_list())]


@_job
def paging(docs):
    kept = _frame(docs, "state", "no").filter(col("state") != "void")
    rows = kept.top_k(60, by="no").sort("no", descending=True).slice(40).select("row", "no").rows()
    page = [{"_id": docs[row]["_id"], "no": no} for row, no in rows]
    return [{"page": page, "total": [{"n": kept.height}]}]


@_job
def api_shape(docs):
    emails = _frame(docs, "email")["email"].str.to_lowercase().to_list()
    return [
        {
            "no": d["no"],
            "customer": d["customer"],
            "at": d["at"],
            "state": d["state"],
            "email": email,
            "ship": {**d["ship"]},
            "note": d["note"],
            "id": str(d["_id"]),
        }
        for d, email in zip(docs, emails)
    ]


@_job
def sort_by_text(docs):
    rows = _frame(docs, "email", "no").sort("email", "no")["row"].to_list()
    return [{"_id": docs[row]["_id"], "email": docs[row]["email"]} for row in rows]


@_job
def distinct_count(docs):
    groups = _frame(docs, "country", "customer").group_by(_id="country")
    return groups.agg(n=col("customer").n_unique()).sort("_id").to_dicts()


@_job
def add_field(docs):
    big = (_frame(docs, "size")["size"] > 3).to_list()
    return [copied(d) | {"big": is_big} for d, is_big in zip(docs, big)]
