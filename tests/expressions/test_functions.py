"""`$function` and `$accumulator`, in JavaScript and in Python."""

import gc
import hashlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal

import pytest
from bson import Binary, Code, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe import AggregationError, MemoryLimitError
from aggpipe.runtime.config import Tuning
from tests.conformance import corpus, judging

NUMBERS = [{"_id": n, "n": n, "g": n % 3} for n in range(100)]


def function(body, *args):
    return {"$function": {"body": body, "args": list(args), "lang": "js"}}


def results(documents, expression, **options):
    rows = aggpipe.aggregate(documents, [{"$project": {"_id": 0, "r": expression}}], **options)
    return [row["r"] for row in rows]


def grouped(documents, spec, key="$g", **options):
    pipeline = [{"$group": {"_id": key, "r": {"$accumulator": spec}}}]
    return {row["_id"]: row["r"] for row in aggpipe.aggregate(documents, pipeline, **options)}


def test_recorded_cases_agree():
    cases = [case for case in judging.cases("javascript") if "pipeline" in case]
    assert len(cases) > 40
    assert judging.disagreements(judging.on_list, cases) == []


DOCUMENT = {"x": 1, "s": {"k": 1, "h": 0.5}, "l": [1, 2], "2": 1, "1": Int64(1)}
SPECIAL = [Int64(5), Decimal128("1.5"), ObjectId("1" * 24), datetime(2020, 1, 1), Timestamp(1, 2)]
SPECIAL += [b"ab", Binary(b"ab", 128), 2**40]
SCRIPTS = [
    *(
        (f"function (a) {{ {body} }}", DOCUMENT)
        for body in [
            "return a",
            "a.x = 2.5; return a",
            "a.x = 2 ** 40; return a",
            "a.z = 1; delete a.l; return a",
            "a.s.k = 5; a.s.h = 2; return a",
            "a.l.push(3); return a",
            "return {...a}",
            "return a.l",
            "return [a, a.s, a.l, {...a}].map(x => Object.prototype.toString.call(x)) + a.s",
        ]
    ),
    *(
        (f"function (a) {{ return {expression} }}", SPECIAL)
        for expression in [
            "[a, a.map(String), JSON.stringify(a), a.map(x => tojson(x))]",
            "[...a, MinKey, NumberInt(1), DBRef('a', 1)].map(x => ({}).toString.call(x))",
            "[ISODate('2021-04-31'), new Date('2021-02-29')]",
            "[a[2].getTimestamp(), a[2].equals(ObjectId(a[2].str)), a[4].t, a[4].i]",
            "[a[5].type, a[5].len, a[5].base64(), a[5].hex(), a[6].subtype()]",
            "{b: 1, _id: 2, c: {b: 1, _id: 2}}",
            "[NumberLong(), NumberInt('12'), NumberInt(2.7), NumberInt(2 ** 32 + 1) + 1]",
            "[NumberDecimal(1.1), NumberDecimal(5), NumberDecimal(), NumberLong(2 ** 31) + '']",
            "[MinKey, MaxKey(), Timestamp(1, 2), HexData(0, '6162'), new Code('x'), DBRef('a', 1)]",
            "[UUID('0'.repeat(32)), UUID('01234567-89ab-cdef-0123-456789abcdef')]",
            "[ISODate('2020-01-02'), ISODate('2020-01-02T03:04:05.6+02:00'), new Date(NaN)]",
            "[new Date(2020, 0, 1, 5), new Date('2020-01-02T03:04'), Date.parse('Jan 2, 2020')]",
            "[new Set([1]), new Error('x'), -0, 'a\\0b', '\\ud800x', this, function (x) { }]",
            "[Array.stdDev([1, 2, 4]), Array.unique([1, 1, 2]), Array.contains([1], 1)]",
            "[tojson({a: 1, b: [1, 'x']}), Object.merge({a: 1}, {b: 2}), print('x')]",
            "Symbol()",
            "NumberLong(2.7)",
            "ObjectId('x')",
            "NumberDecimal('x')",
            "{'a\\0b': 1}",
            "(a.push(a), a)",
            "(function again() { again() })()",
        ]
    ),
    ("function (a) { return a }", [MinKey(), MaxKey(), Code("function () { }"), float("-inf")]),
    ("function (a) { return [a, a.__proto__] }", {"__proto__": {"k": 1}, "toJSON": "é\0😀"}),
    ("function (a) { return a.test('A') }", Regex("a", "i")),
    *((body, 3) for body in ["5", "return 5", "a + 1", "", "// c\nfunction (a) { return a };"]),
    *((f"function () {{ throw {thrown} }}", 3) for thrown in ["5", "{a: 1}", "Error('x')"]),
]


def outcome(database, pipeline):
    try:
        return corpus.dumps(corpus.fresh(list(database.aggregate(pipeline))))
    except OperationFailure as error:
        return error.code


def test_scripts_give_what_they_give_on_the_server(mongo_db):
    for body, argument in SCRIPTS:
        call = function(body, {"$literal": argument})
        pipeline = [{"$documents": [{}]}, {"$project": {"r": call}}]
        assert outcome(aggpipe.Database(), pipeline) == outcome(mongo_db, pipeline), body


def test_hex_md5():
    texts = ["", "é😀", *("a" * length for length in (55, 56, 63, 64, 65, 200))]
    found = results([{"t": t} for t in texts], function("function (t) { return hex_md5(t) }", "$t"))
    assert found == [hashlib.md5(text.encode()).hexdigest() for text in texts]


def test_local_time_is_utc_in_any_zone():
    body = (
        "function () { var d = new Date(2020, 0, 1, 5); return [+d, d.getHours(), '' + d, "
        "+new Date('2020-01-01T05:00'), Date.parse('Jan 1, 2020 05:00'), d instanceof Date] }"
    )
    script = (
        f"import aggpipe; print(*aggpipe.aggregate([{{}}], [{ {'$set': {'r': function(body)}} }]))"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"TZ": "JST-9"}, capture_output=True
    )
    millis, text = 1577854800000.0, "Wed Jan 01 2020 05:00:00 GMT+0000 (UTC)"
    assert run.stdout.decode().strip() == repr({"r": [millis, 5.0, text, millis, millis, True]})


def test_scripts_reach_nothing_outside():
    names = ["require", "std", "os", "process", "fetch", "XMLHttpRequest", "load", "answer"]
    body = "function (names) { return names.filter(name => name in globalThis) }"
    assert results([{}], function(body, names)) == [[]]


def test_scripts_can_neither_load_modules_nor_sleep():
    loading = "function () { import('os').then(os => { globalThis.os = os }); return typeof os }"
    assert results(NUMBERS[:2], function(loading), tuning=Tuning(batch_rows=1)) == ["undefined"] * 2
    waiting = "function () { Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 9000) }"
    with pytest.raises(AggregationError) as caught:
        results([{}], function(waiting))
    assert caught.value.code == 139


def test_an_endless_script_is_stopped_once():
    body = "function () { for (;;) try { for (;;); } catch (e) {} }"
    started = time.process_time()
    with pytest.raises(AggregationError, match="js_time_limit") as caught:
        results(NUMBERS * 20, function(body), js_time_limit=0.1)
    assert caught.value.code == 11601
    assert time.process_time() - started < 1  # halving 2,000 rows would take 11 tries


SLOW = "for (var end = Date.now() + 10; Date.now() < end; );"


def test_the_time_limit_is_for_one_call_not_a_batch():
    body = f"function (n) {{ {SLOW} return n }}"
    assert results(NUMBERS[:30], function(body, "$n"), js_time_limit=0.1) == list(range(30))
    spec = SUM | {"accumulate": f"function (s, n) {{ {SLOW} return s + n }}"}
    assert grouped(NUMBERS[:30], spec, js_time_limit=0.1) == {0: 135, 1: 145, 2: 155}


def test_other_threads_do_not_use_up_the_time_limit():
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            hashlib.sha256(bytes(1 << 22))  # without the GIL

    body = "function () { for (var end = Date.now() + 300; Date.now() < end; ); return 1 }"
    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_busy)
        try:
            assert results([{}], function(body), js_time_limit=0.4) == [1]
        finally:
            done.set()


@pytest.mark.parametrize(
    "body",
    [
        "function () { for (var all = []; ; ) all.push({}) }",
        "function () { for (kept = []; ; ) kept.push([1]) }",
        "function () { return 'x'.repeat(1e8) }",
        "function () { return new Array(1e9) }",
    ],
)
def test_a_greedy_script_is_stopped(body):
    with pytest.raises(MemoryLimitError, match="js_memory_limit"):
        results(NUMBERS, function(body), js_memory_limit="4MB")


def test_large_batches_pass_through_a_small_heap():
    documents = [{"t": "x" * 50_000}] * 200
    body = "function (t) { return t + t }"
    assert results(documents, function(body, "$t"), js_memory_limit="4MB") == ["x" * 100_000] * 200


@pytest.mark.parametrize("limit", [0, -1, "1", True, float("nan")])
def test_a_bad_time_limit_is_refused(limit):
    with pytest.raises(AggregationError, match="js_time_limit"):
        aggpipe.aggregate([], [], js_time_limit=limit)


def test_runs_share_no_state_and_work_from_any_thread():
    counter = function("function () { return globalThis.count = (globalThis.count || 0) + 1 }")
    plan = aggpipe.compile([{"$project": {"_id": 0, "r": counter}}])
    cursors = [plan.run(NUMBERS[:6], tuning=Tuning(batch_rows=1)) for _ in range(3)]
    for expected in range(1, 7):
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(next, cursors)) == [{"r": expected}] * 3


def test_a_run_leaves_no_thread_behind():
    gc.collect()
    before = set(threading.enumerate())
    with aggpipe.aggregate(NUMBERS, [{"$set": {"r": function("1")}}]) as cursor:
        next(cursor)
        (thread,) = set(threading.enumerate()) - before
    thread.join(5)
    assert not thread.is_alive()


def test_an_error_names_its_place():
    body = "function (n) { if (n == 57) throw new Error('unlucky'); return n }"
    message = r"stage 1 \(\$project\), field 'r', \$function, document _id 57: Error: unlucky"
    with pytest.raises(AggregationError, match=message):
        results(NUMBERS, function(body, "$n"))


@pytest.mark.parametrize("body", ["function (n) { return 6 / n }", lambda n: 6 / n])
def test_a_function_is_called_only_where_it_is_reached(body):
    guarded = {"$cond": ["$g", function(body, "$g"), None]}
    assert results(NUMBERS, guarded) == [[None, 6.0, 3.0][n % 3] for n in range(100)]
    mapped = {"$map": {"input": [1, 2], "in": function(body, "$$this")}}
    assert results(NUMBERS, mapped) == [[6.0, 3.0]] * 100


@pytest.mark.parametrize("rewrites", [True, False])
def test_a_function_without_arguments_is_called_for_each_document(rewrites):
    counter = iter(range(100))
    call = function(lambda: next(counter))
    assert results(NUMBERS, call, tuning=Tuning(rewrites=rewrites)) == list(range(100))


def test_python_functions_get_copies_and_give_canonical_values():
    def change(tags, absent):
        tags.append(absent)
        return {"tags": tuple(tags), "price": Decimal("1.50")}

    documents = [{"tags": ["a"]}] * 20
    found = results(documents, {"$function": {"body": change, "args": ["$tags", "$absent"]}})
    assert found == [{"tags": ["a", None], "price": Decimal128("1.50")}] * 20
    assert documents[0] == {"tags": ["a"]}


def test_python_exceptions_keep_their_traceback():
    def faulty(n):
        return {}[n]

    with pytest.raises(KeyError) as caught:
        results(NUMBERS, function(faulty, "$n"))
    assert caught.traceback[-1].name == "faulty"


def test_large_python_results_meet_the_budget():
    with pytest.raises(MemoryLimitError):
        results(NUMBERS, function(lambda: "x" * 5_000_000), memory_limit="2MB")


def test_a_python_object_cannot_go_to_javascript():
    with pytest.raises(AggregationError, match="field 'v' holds a Python object"):
        results([{"v": object()}], function("function (v) { return 1 }", "$v"))


SUM = {
    "init": "function () { return 0 }",
    "accumulate": "function (s, n) { return s + n }",
    "accumulateArgs": ["$n"],
    "merge": "function (a, b) { return a + b }",
}
LIST_IN_JAVASCRIPT = SUM | {
    "init": "function () { return [] }",
    "accumulate": "function (s, n) { s.push(n); return s }",
    "merge": "function (a, b) { return a.concat(b) }",
}
SET_IN_PYTHON = SUM | {
    "init": set,
    "accumulate": lambda seen, n: seen | {n},
    "merge": set.union,
    "finalize": sorted,
}


@pytest.mark.parametrize("spec", [LIST_IN_JAVASCRIPT, SET_IN_PYTHON])
def test_states_spill_and_merge_in_order(spec):
    documents = [{"g": n % 1000, "n": n} for n in range(6000)]
    with pytest.raises(MemoryLimitError):
        grouped(documents, spec, memory_limit="100KB")
    found = grouped(documents, spec, memory_limit="100KB", allow_disk_use=True)
    assert found == {g: list(range(g, 6000, 1000)) for g in range(1000)}


ACCUMULATORS = [
    SUM,
    LIST_IN_JAVASCRIPT | {"accumulateArgs": ["$absent", 1]},
    LIST_IN_JAVASCRIPT | {"accumulateArgs": ["$$ROOT"]},
    LIST_IN_JAVASCRIPT | {"accumulateArgs": "$absent"},
    LIST_IN_JAVASCRIPT | {"accumulateArgs": "$n"},
    SUM | {"init": "function (g) { return 100 * g }", "initArgs": ["$g"]},
    SUM | {"init": "function () { }", "accumulate": "function (s) { return typeof s }"},
    SUM | {"accumulate": "function (s, n) { }"},
    SUM | {"accumulate": "function (s, n) { return NumberLong(s + n) }"},
    SUM | {"accumulate": "function (s, n) { return {n: n, _id: 1} }"},
    SUM | {"finalize": "function (s) { return [s, new Date(s)] }"},
    SUM | {"finalize": "function (s) { }"},
    SUM | {"accumulate": "function (s, n) { throw Error('x') }"},
    SUM | {"merge": "function ("},
]


def test_accumulators_give_what_they_give_on_the_server(mongo_db):
    for spec in ACCUMULATORS:
        group = {"_id": {"g": "$g"}, "r": {"$accumulator": spec | {"lang": "js"}}}
        pipeline = [{"$documents": NUMBERS[:7]}, {"$group": group}, {"$sort": {"_id": 1}}]
        assert outcome(aggpipe.Database(), pipeline) == outcome(mongo_db, pipeline), spec


@pytest.mark.parametrize("part", ["init", "accumulate", "merge", "finalize"])
def test_a_python_accumulator_keeps_its_traceback(part):
    def faulty(*_):
        raise KeyError(part)

    documents = [{"g": n % 1000, "n": n} for n in range(6000)]
    with pytest.raises(KeyError) as caught:
        grouped(
            documents, SET_IN_PYTHON | {part: faulty}, memory_limit="100KB", allow_disk_use=True
        )
    assert caught.traceback[-1].name == "faulty"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"other": 1}, 4544706),
        ({"init": 1}, 4544702),
        ({"init": "$n"}, 4544701),
        ({"finalize": None}, 4544702),
        ({"lang": "py"}, 4544705),
        ({"lang": 1}, 4544704),
        ({"initArgs": 1}, 4544711),
        ({"merge": max}, 2),
    ],
)
def test_bad_accumulators(change, code):
    with pytest.raises(AggregationError) as caught:
        grouped(NUMBERS, SUM | change)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        (1, 31260),
        ({"args": [], "lang": "js"}, 31261),
        ({"body": 1, "args": [], "lang": "js"}, 31262),
        ({"body": "1", "lang": "js"}, 31263),
        ({"body": "1", "args": "$n", "lang": "js"}, 31266),
        ({"body": "1", "args": []}, 31418),
        ({"body": "1", "args": [], "lang": "python"}, 31419),
    ],
)
def test_bad_functions(spec, code):
    with pytest.raises(AggregationError) as caught:
        results(NUMBERS, {"$function": spec})
    assert caught.value.code == code


@pytest.mark.parametrize(
    "source",
    [
        "this.n > 1",
        "obj.n > 1;",
        "var n = this.n; n > 1",
        "if (this.n > 1) return true",
        "function () { return obj.n > 1 }",
    ],
)
def test_where(source):
    (numbers := aggpipe.Database().numbers).insert_many(NUMBERS[:4])
    assert list(numbers.find({"$where": source})) == NUMBERS[2:4]
