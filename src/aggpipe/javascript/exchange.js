// Values on their way from Python and back, as JSON. exchange.py is the other side.

// Kept here, because a script may assign to any global.
const { parse, stringify } = JSON;
const { isArray } = Array;
const { keys, setPrototypeOf } = Object;
const { now } = Date;
const [NativeDate, NativeMap, evaluateGlobally] = [Date, Map, eval];

const MAX_DEPTH = 150;
const [DOCUMENT, REFERENCE] = [named({}, "BSON"), DBRef.prototype]; // prototypes of what is sent in
const tagged = (...parts) => ({ "\0": parts });

/** The JSON form of a value. A dialect says how to write a number, and may know an object. */
function written(value, dialect, depth = 0) {
  switch (typeof value) {
    case "string":
      return value.toWellFormed();
    case "number":
      if (value - value === 0 && (value !== 0 || 1 / value > 0)) return dialect.number(value);
      return tagged("double", value === 0 ? "-0" : String(value));
    case "boolean":
      return value;
    case "undefined":
      return null;
    case "object":
    case "function":
      return value && writtenObject(value, dialect, depth);
    default:
      return dialect.other(value);
  }
}

function writtenObject(value, dialect, depth) {
  check(depth < MAX_DEPTH, `a value is nested more than ${MAX_DEPTH} levels deep, or contains itself`, 17279);
  if (isArray(value)) {
    const items = [];
    for (let i = 0; i < value.length; i++) items[i] = written(value[i], dialect, depth + 1);
    return items;
  }
  if (value instanceof NativeDate) return tagged("date", dialect.millis(value));
  const fields = { __proto__: null };
  const origin = dialect.origin(value);
  if (origin !== undefined) fields["\0origin"] = origin;
  const parts = partsOf(value);
  if (parts) return origin === undefined ? tagged(...parts) : fields;
  for (const [name, item] of dialect.entries(value)) {
    if (name.includes("\0")) throw new Refusal(16985, "a field name may not hold a NUL");
    fields[name.toWellFormed()] = written(item, dialect, depth + 1);
  }
  return fields;
}

function partsOf(value) {
  if (value[PARTS]) return value[PARTS];
  if (value instanceof RegExp) return ["regex", value.source, value.flags.replace(/[^imsu]/g, "")];
  return typeof value === "function" ? ["javascript", String(value)] : undefined;
}

/** The items of a parcel, and the table of all that they hold. */
function unpacked([table, taggedPlaces, links, items], builders) {
  for (const entry of table) {
    if (!isArray(entry)) setPrototypeOf(entry, "$ref" in entry && "$id" in entry ? REFERENCE : DOCUMENT);
  }
  for (const place of taggedPlaces) {
    const [type, first, second] = table[place];
    table[place] = builders[type](first, second);
  }
  for (let i = 0; i < links.length; i += 3) table[links[i]][links[i + 1]] = table[links[i + 2]];
  return [items.map((place) => table[place]), table];
}

/** The server's code and a message, for whatever a script threw. */
function failure(thrown) {
  if (thrown instanceof Refusal) return [thrown.code, thrown.message];
  // With no memory left for an error, QuickJS throws null or a bare string.
  if (thrown === null || (thrown?.message ?? thrown) === "out of memory") return [292, ""];
  if (thrown instanceof Error) return [139, String(thrown).toWellFormed()];
  const isObject = typeof thrown === "object";
  return [isObject ? 139 : 8, `uncaught exception: ${isObject ? stringify(thrown) : String(thrown)}`];
}
