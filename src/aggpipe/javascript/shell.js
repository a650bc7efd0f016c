// Evaluates text as mongosh would, with a `db` that only notes its call. shell.py is the other side.

const ORDER = Symbol("order"); // an object literal's keys, as they were written
let call, lastDeclared;

globalThis.$aggpipe = { order: ORDER, declared: (value) => (lastDeclared = value) };

function inOrder(object) {
  if (object instanceof NativeMap) return object;
  check(!(object instanceof Set || object instanceof Promise), "a Set or a Promise has no BSON type");
  const first = (object[ORDER] ?? []).filter((name) => Object.hasOwn(object, name));
  return Array.from(new Set([...first, ...keys(object)]), (name) => [name, object[name]]);
}

const SHELL = {
  number: (number) => (Number.isSafeInteger(number) ? number : tagged("double", String(number))),
  millis(date) {
    check(!isNaN(date), "a date is not valid");
    return date.getTime();
  },
  // With a dot before it, no key is an integer, so none is moved.
  entries: (object) => Array.from(inOrder(object), ([name, value]) => [`.${name}`, value]),
  origin() {},
  other(value) {
    check(typeof value === "bigint", `a ${typeof value} has no BSON type`);
    return tagged("long", ...longDigits(String(value)));
  },
};

function doubleDigits(given = 0) {
  check(!isNaN(given) || String(given) === "NaN", `${given} is not a number`);
  return [Object.is(+given, -0) ? "-0" : String(+given)];
}

bsonType("Double", "double", doubleDigits, { valueOf() { return +this[PARTS][1]; } });
bsonType("BSONRegExp", "regex", (pattern, flags = "") => [String(pattern), String(flags)], {});

const objectIdAt = (seconds) => ObjectId(Math.floor(seconds).toString(16).padStart(8, "0").padEnd(24, "0"));
Object.assign(ObjectId, { createFromHexString: ObjectId, createFromTime: objectIdAt });
Object.assign(NumberLong, { fromString: NumberLong, fromNumber: NumberLong });

function Long(low, high) {
  return NumberLong(typeof high === "number" ? (BigInt(high | 0) << 32n) | BigInt(low >>> 0) : low);
}
Object.assign(Long, NumberLong, { fromBits: Long });

// Unlike the server's scripts, mongosh writes these without the name of their type.
function bare() { return String(this[PARTS][1]); }
for (const { prototype } of [ObjectId, NumberInt, NumberLong, NumberDecimal, Double]) prototype.toString = bare;
ObjectId.prototype.toHexString = bare;
BinData.prototype.toString = function () {
  check(this.type === 4, "binary data has no text; use hex() or base64()");
  return this.hex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
};

/** Unlike the server's scripts, mongosh takes a number's shortest digits. */
function Decimal128(given) {
  return NumberDecimal(typeof given === "number" ? String(given) : given);
}
Decimal128.fromString = Decimal128;

/** JavaScript reads April 31 as May 1. In a pipeline's text, such a day is a slip of the hand. */
function parseStrictly(given) {
  const [text, millis] = [String(given), parseInUtc(given)];
  for (const { 0: day, index } of text.matchAll(/(?<!\d)(?:29|30|31)(?!\d)/g)) {
    const middle = new NativeDate(parseInUtc(`${text.slice(0, index)}15${text.slice(index + 2)}`));
    if (millis - middle !== (day - 15) * 86400000) continue; // that number was not the day
    const last = new Date(middle.getFullYear(), middle.getMonth() + 1, 0).getDate();
    check(day <= last, `"${text}" is not a date: that month has ${last} days`);
  }
  return millis;
}
NativeDate.parse = parseStrictly;

const refusing = (name) => () => check(false, `only aggregate() can be read, not ${name}()`);

/** What people add to see the results changes nothing. All else would, so it is refused. */
const cursor = new Proxy({}, {
  get(_, name) {
    if (name === "toArray" || name === "pretty") return () => cursor;
    check(name === "forEach", `the results of aggregate() can only be shown, not used with .${String(name)}`);
    return (each) => ([print, printjson].includes(each) ? cursor : check(false, "forEach() can only print"));
  },
});

/** The database, or with a name one of its collections. */
function handle(name) {
  const methods = {
    __proto__: null,
    aggregate(...given) {
      check(!call, "there is more than one aggregate()");
      call = [name, written(given, SHELL)];
      return cursor;
    },
    ...(name === null && { getCollection: (other) => handle(String(other)), getSiblingDB: () => handle(null) }),
  };
  const inner = (key) => handle(name === null ? key : `${name}.${key}`);
  return new Proxy(refusing(name?.split(".").at(-1) ?? "db"), {
    get: (_, key) => (typeof key === "string" ? (methods[key] ?? inner(key)) : check(false, "expected a call of aggregate()")),
  });
}

Object.assign(globalThis, {
  db: handle(null),
  use() {},
  console: { log: print },
  Int32: NumberInt,
  Long,
  Decimal128,
  NumberDecimal: Decimal128,
  ObjectID: ObjectId,
  UUID: function (text) { return uuid(4, text); },
  Binary: {
    createFromBase64: (base64, subtype = 0) => BinData(subtype, base64),
    createFromHexString: (digits, subtype = 0) => HexData(subtype, digits),
  },
});

Error.stackTraceLimit = 100;
// The frame of a syntax error, or else that of the text's own statement.
const LINE = /^\s*at (?:<eval> \()?<input>:(\d+)/m;

/** The reply is [problem, line], or [null, call, value]. */
function answer(script) {
  try {
    const value = evaluateGlobally(parse(script)) ?? lastDeclared;
    check(call || value !== undefined, "the text has no value");
    return stringify([null, call ?? null, call ? null : written(value, SHELL)]);
  } catch (thrown) {
    const [, reason] = failure(thrown);
    return reason && stringify([reason, +LINE.exec(thrown.stack)?.[1] || null]);
  }
}
