"""A view rebuilds when a setting that its functions read has changed, and only then."""

import os
import subprocess
import sys
from types import ModuleType

import pytest

import aggpipe
from aggpipe import View
from aggpipe.views.settings import SettingsOutliner

# What the module `config` holds, and how a function in another module reads it.
WAYS = [
    ("rate = RATE", "config.rate"),
    ("rates = {'eur': [RATE]}", "config.rates['eur'][0]"),
    ("rate = RATE", "getattr(config, 'rate')"),
    ("rate = RATE", "vars(config)['rate']"),
    ("rate = RATE", "(alias := config) and alias.rate"),
    ("rate = RATE", "sum(config.rate for _ in 'a')"),
    ("rate = RATE", "from_inside()"),
    ("rate = RATE", "(rate := config.rate) and sum(rate for _ in 'a')"),
    ("def f(): return f.rate\nf.rate = RATE", "config.f()"),
    ("import types; tax = types.ModuleType('tax'); tax.rate = RATE", "config.tax.rate"),
    ("import argparse; given = argparse.Namespace(rate=RATE)", "config.given.rate"),
    ("class Tax: rate = RATE", "config.Tax.rate"),
    ("class Tax: rate = RATE\ntax = Tax()", "config.tax.rate"),
    ("class Tax: __slots__ = ['rate']\ntax = Tax(); tax.rate = RATE", "config.tax.rate"),
    ("class Tax:\n  def __init__(self): self.rate = RATE", "config.Tax().rate"),
    ("class Tax:\n  _r = RATE\n  rate = property(lambda s: s._r)\ntax = Tax()", "config.tax.rate"),
    ("class Tax:\n  _r = RATE\n  def get(self): return self._r\ntax = Tax()", "config.tax.get()"),
    ("class Lazy:\n  def __getattr__(self, name): return RATE\nlazy = Lazy()", "config.lazy.rate"),
    ("rate = RATE\ndef current(): return rate", "config.current()"),
    ("import functools; r = RATE\n@functools.cache\ndef current(): return r", "config.current()"),
    ("rate = RATE\ndef read(holder): return holder.rate", "config.read(config)"),
    ("import math; fix = [math.floor, math.ceil][RATE - 1]", "config.fix(1.5)"),
    ("import os; os.environ['TAX'] = 'RATE'", "int(os.environ['TAX'])"),
    ("import os; os.environ['TAX'] = 'RATE'", "int(os.getenv('TAX'))"),
]
JOB = """
import config, os

def from_inside():
    from config import rate
    return rate

def amounts(sale):
    yield "all", sale["amount"] * ({})
"""


def total(key, values):
    return sum(values)


@pytest.mark.parametrize(("settings", "reading"), WAYS)
def test_a_changed_setting_leads_to_a_rebuild(settings, reading, monkeypatch):
    def refreshed(rate, unread):
        monkeypatch.setitem(sys.modules, "config", config := ModuleType("config"))
        exec(settings.replace("RATE", str(rate)), vars(config))
        config.unread = os.environ["UNREAD"] = unread
        exec(JOB.format(reading), job := {"__name__": "job"})
        db.sales.insert_one({"amount": 10})
        return View.map_reduce(db.sales, job["amounts"], total, into="totals").refresh()

    for name in "TAX", "UNREAD":
        monkeypatch.setenv(name, "")
    db = aggpipe.Database()
    refreshed(1, "a")
    assert refreshed(1, "b").rebuilt is None
    assert refreshed(2, "b").rebuilt == "its definition has changed"
    assert db.totals.find_one()["value"] == 60


def test_one_view_notices_a_new_value_between_its_refreshes():
    def amounts(sale):
        config.calls += 1
        yield "all", sale["amount"] * config.rate + bonus

    config, db, bonus = ModuleType("config"), aggpipe.Database(), 0
    config.rate, config.calls = 1, 0
    view = View.map_reduce(db.sales, amounts, total, into="totals")
    fixed = View.map_reduce(db.sales, amounts, total, into="fixed", version=1)

    def step():
        db.sales.insert_one({"amount": 10})
        return bool(view.refresh().rebuilt), db.totals.find_one()["value"]

    assert [step(), step()] == [(True, 10), (False, 20)]
    assert View.map_reduce(db.sales, amounts, total, into="totals").refresh().rebuilt is None
    fixed.refresh()
    config.rate = 2
    assert [step(), step()] == [(True, 60), (False, 80)]
    bonus = 1
    assert step() == (True, 105)
    assert fixed.refresh().rebuilt is None


WITH_LIBRARIES = """
import datetime, json, logging, os, random, re, sys, time
import aggpipe, numpy
from aggpipe.views.settings import SettingsOutliner

log, db = logging.getLogger("job"), aggpipe.Database()

def work(document):
    import decimal
    log.debug(json.dumps(document), re.findall("a", os.path.basename(document["name"])), db.a.name)
    return numpy.sum([random.random(), time.time()]), decimal.Decimal(1), datetime.datetime.now()

if len(sys.argv) > 1:
    import numpy.random
    work({"name": "a"}), re.compile(sys.argv[1])
print(SettingsOutliner(work).fingerprint)
"""


def test_what_libraries_keep_does_not_count():
    first, second = (
        subprocess.check_output([sys.executable, "-c", WITH_LIBRARIES, *more], text=True)
        for more in ([], ["used"])
    )
    assert first == second != "None\n"


def test_objects_that_make_more_objects_are_not_followed_for_ever():
    class Endless:
        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return Endless()

    endless = Endless()
    assert not SettingsOutliner(lambda: endless.next.next).have_changed()
