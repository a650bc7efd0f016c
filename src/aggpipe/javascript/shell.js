// Evaluates text as mongosh would, with a `db` that only notes its calls. shell.py is the other side.

const ORDER = Symbol("order"); // an object literal's keys, as they were written
const calls = []; // each [collection, method, arguments, line, modifiers]
let known, lastDeclared;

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

const RESULT = "\u{10fffd}result"; // what a result is as text, so that a script can print it
const PRINTS = /^(?:function\s*)?\(?\s*\w+\s*\)?\s*(?:=>)?\s*\{?\s*(?:print|printjson|console\.log)\([^;\n]*\);?\s*\}?$/;
const isShowing = (each) => [print, printjson].includes(each) || PRINTS.test(String(each));

function argumentsOf(given) {
  const values = written(given, SHELL);
  check(!stringify(values).includes(RESULT), "a query cannot use the results of another; join them with $lookup");
  return values;
}

/** What people add to see the results changes nothing. What else a find's cursor lacks is refused. */
function results(method, modifiers) {
  const cursor = new Proxy({}, {
    get(_, name) {
      if (name === "toArray" || name === "pretty") return () => cursor;
      if (name === "forEach") return (each) => (isShowing(each) ? cursor : check(false, "forEach() can only print"));
      if (name === Symbol.toPrimitive) return (hint) => (hint === "number" ? cursor[PARTS] : RESULT);
      check(typeof name === "string", "a query cannot use the results of another; join them with $lookup");
      const modifier = name === "project" ? "projection" : name;
      const remedy = name === "explain" ? "use aggpipe's own explain" : "take that out, or use a stage for it";
      const reason = `the results of ${method}() can only be shown, not used with .${name}; ${remedy}`;
      check(method === "find" && known.modifiers.includes(modifier), reason);
      return (...given) => (modifiers.push([modifier, argumentsOf(given)]), cursor);
    },
  });
  return cursor;
}

/** The database, or with a name one of its collections. To call it is to call its owner's method. */
function handle(name, owner = null, method = "db") {
  function call(...given) {
    check(known.methods.includes(method), `\0${method}`);
    calls.push([owner, method, argumentsOf(given), lineOf(new Error()), []]);
    return results(method, calls.at(-1)[4]);
  }
  const methods = { __proto__: null, getCollection: (other) => handle(String(other)), getSiblingDB: () => handle(null) };
  const inner = (key) => (name === null && methods[key]) || handle(name === null ? key : `${name}.${key}`, name, key);
  return new Proxy(call, {
    get: (_, key) => (typeof key === "string" ? inner(key) : check(false, "expected a call of aggregate() or find()")),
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

const lineOf = (error) => +LINE.exec(error.stack)?.[1] || null;

/** The reply is [problem, line], or [null, calls, value]. */
function answer(request) {
  try {
    known = parse(request);
    const value = evaluateGlobally(known.script) ?? lastDeclared;
    check(calls.length || value !== undefined, "the text has no value");
    return stringify([null, calls, calls.length ? null : written(value, SHELL)]);
  } catch (thrown) {
    const [, reason] = failure(thrown);
    return reason && stringify([reason, lineOf(thrown)]);
  }
}
