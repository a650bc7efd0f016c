"""Random expressions, whose arguments mostly have the right type."""

from bson import Regex

from tests.generating import values


class Kind:
    """A hole in a template, to be filled with an expression of some kind."""

    def __init__(self, paths, literal):
        self.paths, self.literal, self.templates = paths, literal, []


class Choice:
    def __init__(self, *options):
        self.options = options


class Optional(Choice):
    """A named argument that may be left out."""


INT = Kind(["$i", "$j", "$o.p", "$_id", f"${values.CODE_INT}"], values.integer)
SMALL = Kind(["$j"], lambda rng: rng.randint(1, 3))
NUMBER = Kind(["$i", "$d", "$n", "$n", "$j", "$o.p"], values.number)
ANY_NUMBER = Kind(
    ["$i", "$d", "$n", "$m", "$e", "$e"], lambda rng: rng.choice([*values.EXTREMES, 2, 0.5])
)
TEXT = Kind(["$s", "$k", "$o.q", f"${values.CODE_TEXT}"], values.text)
DATE = Kind(["$t", "$u"], values.date)
BOOL = Kind(["$b"], lambda rng: rng.random() < 0.5)
NUMBERS = Kind(["$a", "$o.r", "$l.p"], values.array_of(values.number))
ARRAY = Kind(["$a", "$w", "$l", "$l.r", "$l.q"], values.array_of(values.anything))
OBJECT = Kind(["$o", "$$ROOT"], values.item)
ANY = Kind(["$x", "$y", "$x.p", "$y.0", "$nothing", "$$REMOVE"], values.anything)
KINDS = [INT, NUMBER, ANY_NUMBER, TEXT, DATE, BOOL, NUMBERS, ARRAY, OBJECT, ANY]

ZONE = Optional(*values.ZONES)
UNIT = Choice("millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year")
WEEK_START = Optional("mon", "Friday", "sunday")
PATTERN = {
    "input": TEXT,
    "regex": Choice("a", "^(a)?(p*)", r"\w+", ".", ",|b", Regex("A", "i"), r"\p{Lu}", "", TEXT),
    "options": Optional("i", "", "sx"),
}
SAME = Choice([NUMBER, NUMBER], [ANY_NUMBER, ANY_NUMBER], [TEXT, TEXT], [DATE, DATE], [ANY, ANY])
TYPES = ["int", "long", "double", "decimal", "string", "bool", "date", "objectId"]


def each(names, argument):
    return [{f"${name}": argument} for name in names.split()]


INT.templates = [
    *each("add subtract multiply bitAnd bitOr bitXor", [INT, INT]),
    *each("bitNot abs", INT),
    *each("strLenCP strLenBytes binarySize", TEXT),
    *each(
        "indexOfCP indexOfBytes", Choice([TEXT, TEXT], [TEXT, TEXT, SMALL], [TEXT, TEXT, INT, INT])
    ),
    *each(
        "year month dayOfMonth dayOfYear dayOfWeek week",
        Choice(DATE, {"date": DATE, "timezone": ZONE}),
    ),
    *each(
        "isoWeek isoWeekYear isoDayOfWeek hour minute second millisecond",
        {"date": DATE, "timezone": ZONE},
    ),
    {
        "$dateDiff": {
            "startDate": DATE,
            "endDate": DATE,
            "unit": UNIT,
            "timezone": ZONE,
            "startOfWeek": WEEK_START,
        }
    },
    *({"$cmp": SAME}, {"$strcasecmp": [TEXT, TEXT]}, {"$size": [ARRAY]}, {"$bsonSize": OBJECT}),
    *(
        {"$indexOfArray": [NUMBERS, NUMBER]},
        {"$indexOfArray": [ARRAY, ANY, INT]},
        {"$mod": [INT, SMALL]},
    ),
]
NUMBER.templates = [
    *each("add multiply", Choice([NUMBER, NUMBER], [NUMBER, NUMBER, NUMBER])),
    *each("abs ceil floor toInt toLong toDouble", NUMBER),
    *each("sum min max", Choice(NUMBERS, [NUMBER, NUMBER])),
    *each("round trunc", Choice([NUMBER], [NUMBER, -1])),
    *(
        {"$subtract": [NUMBER, NUMBER]},
        {"$mod": [NUMBER, SMALL]},
        {"$divide": [NUMBER, Choice(2, 4.0)]},
    ),
    *({"$cond": [BOOL, NUMBER, NUMBER]}, {"$ifNull": [NUMBER, NUMBER]}, INT, INT),
    {"$reduce": {"input": NUMBERS, "initialValue": NUMBER, "in": {"$add": ["$$value", "$$this"]}}},
    {
        "$let": {
            "vars": {"v": NUMBER},
            "in": {"$cond": [BOOL, {"$multiply": ["$$v", "$$v"]}, "$$v"]},
        }
    },
]
ANY_NUMBER.templates = [
    *each("add multiply subtract divide mod", [ANY_NUMBER, ANY_NUMBER]),
    *each("abs ceil floor toInt toLong toDouble toDecimal", ANY_NUMBER),
    *each("round trunc", [ANY_NUMBER, Choice(0, 1, 2, INT)]),
    *each("round trunc", [{"$divide": [NUMBER, 7]}, SMALL]),
    *({"$subtract": [DATE, DATE]}, {"$pow": [NUMBER, INT]}, NUMBER),
]
# Their last digits may differ, so they are never the argument of another operator.
INEXACT = [
    *each(
        "sqrt exp ln log10 sin cos tan asin acos atan sinh cosh tanh",
        Choice(SMALL, NUMBER, ANY_NUMBER),
    ),
    *each("asinh acosh atanh degreesToRadians radiansToDegrees", Choice(SMALL, NUMBER)),
    *each("pow log atan2", [Choice(SMALL, NUMBER), Choice(SMALL, NUMBER)]),
    *each("avg stdDevPop stdDevSamp", Choice(NUMBERS, [NUMBER, NUMBER, ANY])),
]
TEXT.templates = [
    *each("toUpper toLower", Choice(TEXT, TEXT, NUMBER)),
    *each("substr substrBytes substrCP", [TEXT, Choice(0, SMALL), Choice(SMALL, INT)]),
    *each("trim ltrim rtrim", {"input": TEXT, "chars": Optional(TEXT)}),
    *each("replaceOne replaceAll", {"input": TEXT, "find": TEXT, "replacement": TEXT}),
    *(
        {"$concat": [TEXT, TEXT, TEXT]},
        {"$type": ANY},
        {"$toString": Choice(ANY_NUMBER, DATE, ANY)},
    ),
    {"$switch": {"branches": [{"case": BOOL, "then": TEXT}] * 2, "default": Optional(TEXT, TEXT)}},
    {
        "$dateToString": {
            "date": DATE,
            "timezone": ZONE,
            "onNull": Optional(TEXT),
            "format": Optional("%Y-%m", "%G %V %u %j %U %w %b", "%H:%M:%S.%L %z %Z"),
        }
    },
]
DATE.templates = [
    *each(
        "dateAdd dateSubtract",
        {"startDate": DATE, "unit": UNIT, "amount": Choice(1, INT), "timezone": ZONE},
    ),
    {
        "$dateTrunc": {
            "date": DATE,
            "unit": UNIT,
            "binSize": Optional(2, 5, SMALL),
            "timezone": ZONE,
            "startOfWeek": WEEK_START,
        }
    },
    {
        "$dateFromParts": {
            "year": 2024,
            "month": Optional(INT),
            "day": Optional(INT),
            "hour": Optional(INT),
            "timezone": ZONE,
        }
    },
    {
        "$dateFromParts": {
            "isoWeekYear": 2021,
            "isoWeek": Optional(INT),
            "isoDayOfWeek": Optional(INT),
            "second": Optional(INT),
        }
    },
    {
        "$dateFromString": {
            "dateString": {"$dateToString": {"date": DATE, "format": "%Y-%m-%d %H:%M"}},
            "timezone": ZONE,
        }
    },
    *({"$add": [DATE, NUMBER]}, {"$subtract": [DATE, INT]}, {"$toDate": {"$toLong": DATE}}),
]
BOOL.templates = [
    *each("eq ne gt gte lt lte", SAME),
    *each("and or", [BOOL, Choice(BOOL, ANY)]),
    *each("not toBool isNumber isArray", [ANY]),
    *each("setEquals setIsSubset", [NUMBERS, NUMBERS]),
    *each("allElementsTrue anyElementTrue", [ARRAY]),
    *({"$in": [NUMBER, NUMBERS]}, {"$in": [ANY, ARRAY]}, {"$regexMatch": PATTERN}),
]
NUMBERS.templates = [
    *each("setUnion setIntersection setDifference concatArrays", [NUMBERS, NUMBERS]),
    {"$map": {"input": NUMBERS, "in": {"$add": ["$$this", NUMBER]}}},
    {"$map": {"input": "$l", "as": "for", "in": Choice("$$for.p", {"$sum": "$$for.r"})}},
    {"$filter": {"input": NUMBERS, "cond": {"$gt": ["$$this", NUMBER]}, "limit": Optional(SMALL)}},
    *({"$range": [INT, INT, Choice(1, -2, SMALL)]}, [NUMBER, NUMBER]),
    {"$percentile": {"input": NUMBERS, "p": [0.1, 0.5, 1], "method": "approximate"}},
]
ARRAY.templates = [
    *each("firstN lastN", {"input": ARRAY, "n": SMALL}),
    *each("minN maxN", {"input": Choice("$w", "$o.r"), "n": SMALL}),
    *(
        {"$slice": Choice([ARRAY, INT], [ARRAY, INT, SMALL])},
        {"$reverseArray": [ARRAY]},
        [ANY, ANY],
    ),
    *(
        {"$split": [TEXT, Choice(",", "p", TEXT)]},
        {"$objectToArray": OBJECT},
        {"$regexFindAll": PATTERN},
    ),
    {"$zip": {"inputs": [ARRAY, NUMBERS], "useLongestLength": Optional(True, False)}},
    {"$sortArray": {"input": ARRAY, "sortBy": Choice(1, -1, {"p": 1}, {"q": -1, "r": 1})}},
    NUMBERS,
]
OBJECT.templates = [
    {values.CODE_TEXT: TEXT, "__class__": INT},
    *({"p": ANY, "q": NUMBER}, {"$mergeObjects": Choice([OBJECT, OBJECT], "$l")}),
    *(
        {"$arrayToObject": {"$objectToArray": OBJECT}},
        {"$arrayToObject": [[[TEXT, ANY], ["a", 1]]]},
    ),
    {"$setField": {"field": Choice("p", "a.b", values.CODE_INT), "input": "$o", "value": ANY}},
    {"$unsetField": {"field": "q", "input": OBJECT}},
    {"$dateToParts": {"date": DATE, "timezone": ZONE, "iso8601": Optional(True, BOOL)}},
]
ANY.templates = [
    *each("first last", [ARRAY]),
    *each("min max", Choice(ARRAY, [ANY, ANY])),
    *each("tsSecond tsIncrement toObjectId toUUID toHashedIndexKey", ANY),
    *({"$arrayElemAt": [ARRAY, INT]}, {"$getField": {"field": "p", "input": Choice(OBJECT, ANY)}}),
    *(
        {"$ifNull": [ANY, ANY, ANY]},
        {"$cond": {"if": ANY, "then": ANY, "else": ANY}},
        {"$regexFind": PATTERN},
    ),
    {
        "$convert": {
            "input": ANY,
            "to": Choice(*TYPES),
            "onError": Optional(ANY, ANY),
            "onNull": Optional(ANY),
        }
    },
    {"$median": {"input": NUMBERS, "method": "approximate"}},
    *KINDS[:-1],
]


def expression(rng, kind=ANY, depth=2, strays=0.02):
    """`strays` is how often an argument is of some other kind."""
    if depth <= 0 or not kind.templates or rng.random() < 0.2:
        return rng.choice(kind.paths) if rng.random() < 0.75 else {"$literal": kind.literal(rng)}
    return fill(rng, rng.choice(kind.templates), depth - 1, strays)


def fill(rng, template, depth=1, strays=0.02):
    if isinstance(template, Kind):
        return expression(
            rng, rng.choice(KINDS) if rng.random() < strays else template, depth, strays
        )
    if isinstance(template, Choice):
        return fill(rng, rng.choice(template.options), depth, strays)
    if isinstance(template, dict):
        given = {
            k: v for k, v in template.items() if not isinstance(v, Optional) or rng.random() < 0.6
        }
        return {name: fill(rng, part, depth, strays) for name, part in given.items()}
    if isinstance(template, list):
        return [fill(rng, part, depth, strays) for part in template]
    return template


TEMPLATES = [*INEXACT, *(template for kind in KINDS for template in kind.templates)]
