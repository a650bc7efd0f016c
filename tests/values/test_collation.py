"""When two collations are the same. A view refuses any but its own, so a server can tell."""

import pytest
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe.values.collation import same_collation

ENGLISH = {"locale": "en"}
COLLATIONS = [
    {"locale": "simple"},
    ENGLISH,
    ENGLISH | {"caseFirst": "off", "strength": 3, "version": "57.1"},
    ENGLISH | {"caseFirst": "upper"},
    ENGLISH | {"maxVariable": "space"},
    ENGLISH | {"normalization": True},
    {"locale": "en_US"},
    {"locale": "da"},
    {"locale": "da", "caseFirst": "upper"},
    {"locale": "da", "caseFirst": "off"},
    {"locale": "fr_CA"},
    {"locale": "fr_CA", "backwards": False},
    {"locale": "th"},
    {"locale": "th", "alternate": "shifted", "normalization": True},
]


def accepts(view, collation):
    try:
        view.find_one(collation=collation)
    except OperationFailure as error:
        assert error.code == 167
        return False
    return True


def test_collations_are_equal_when_the_server_says_so(mongo_db):
    ours = aggpipe.Database()
    for number, own in enumerate(COLLATIONS):
        real, stored = (
            db.create_collection(f"v{number}", viewOn="c", collation=own) for db in (mongo_db, ours)
        )
        listed = real.options().get("collation")
        expected = [accepts(real, other) for other in COLLATIONS]
        assert [same_collation(other, listed) for other in COLLATIONS] == expected, own
        assert [accepts(stored, other) for other in COLLATIONS] == expected, own


@pytest.mark.parametrize("locale", ["en", "da", "th", "fr_CA", "vi", "de@collation=search"])
def test_a_locale_has_its_own_defaults_in_an_index_but_not_in_a_collection(mongo_db, locale):
    def facts(db):
        c = db.create_collection("c", collation={"locale": locale})
        c.create_index("k", collation={"locale": locale})
        c.insert_many([{"s": "a"}, {"s": "A"}])
        collations = [dict(index["collation"]) for index in c.list_indexes()]
        return collations, [d["s"] for d in c.find().sort("s")]

    assert facts(aggpipe.Database()) == facts(mongo_db)


def test_the_version_of_icu_that_a_server_reports_does_not_count():
    assert same_collation(ENGLISH, ENGLISH | {"version": "75.1"})
    assert not same_collation(None, ENGLISH | {"version": "75.1"})
