// The BSON types that JavaScript lacks. Each constructor works with or without `new`.

const PARTS = Symbol("parts"); // [type, ...parts], as exchange.py reads them

/** An error for which the server has a code of its own. */
class Refusal extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Gives an object the name that `Object.prototype.toString` shows, by which scripts tell types apart. */
const named = (object, name) => Object.defineProperty(object, Symbol.toStringTag, { value: name });

/** Declares a global constructor. `read` gives the parts for its arguments. */
function bsonType(name, type, read, members) {
  function construct(...given) {
    const value = Object.create(construct.prototype);
    value[PARTS] = [type, ...read(...given)];
    return value;
  }
  for (const [key, member] of Object.entries(Object.getOwnPropertyDescriptors(members))) {
    Object.defineProperty(construct.prototype, key, { ...member, enumerable: false });
  }
  Object.defineProperty(construct, "name", { value: name });
  named(construct.prototype, name);
  return (globalThis[name] = construct);
}

function check(holds, message, code = 2) {
  if (!holds) throw new Refusal(code, message);
}

const randomHex = (digits) =>
  Array.from({ length: digits }, () => Math.floor(Math.random() * 16).toString(16)).join("");

const NumberInt = bsonType("NumberInt", "int", (number = 0) => [number | 0], {
  valueOf() { return this[PARTS][1]; },
  toNumber() { return +this; },
  toJSON() { return +this; },
  toString() { return `NumberInt(${+this})`; },
});

function longDigits(given = 0) {
  const digits = given instanceof NumberLong ? given[PARTS][1] : given;
  const whole = typeof digits === "string" ? /^[-+]?\d+$/.test(digits) : Number.isInteger(Number(digits));
  const long = whole ? BigInt(digits) : null;
  check(whole && BigInt.asIntN(64, long) === long, `${digits} is not a 64-bit integer`);
  return [String(long)];
}

const NumberLong = bsonType("NumberLong", "long", longDigits, {
  valueOf() { return Number(this[PARTS][1]); },
  toNumber() { return +this; },
  get floatApprox() { return +this; },
  get exactValueString() { return this[PARTS][1]; },
  toJSON() { return { $numberLong: this[PARTS][1] }; },
  toString() {
    return Math.abs(this) < 2 ** 31 ? `NumberLong(${+this})` : `NumberLong("${this[PARTS][1]}")`;
  },
});

function decimalDigits(given = "0") {
  if (given instanceof NumberDecimal || given instanceof NumberLong) return [given[PARTS][1]];
  if (typeof given === "number") return [given.toPrecision(15)];
  const digits = String(given instanceof NumberInt ? +given : given);
  check(/^[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$/i.test(digits), `${digits} is not a decimal`);
  return [digits];
}

const NumberDecimal = bsonType("NumberDecimal", "decimal", decimalDigits, {
  toJSON() { return { $numberDecimal: this[PARTS][1] }; },
  toString() { return `NumberDecimal("${this[PARTS][1]}")`; },
});

function objectIdDigits(given = Math.floor(Date.now() / 1000).toString(16) + randomHex(16)) {
  const digits = given instanceof ObjectId ? given.str : String(given);
  check(/^[0-9a-f]{24}$/i.test(digits), `an ObjectId needs 24 hexadecimal digits, not "${digits}"`, 10448);
  return [digits.toLowerCase()];
}

const ObjectId = bsonType("ObjectId", "objectId", objectIdDigits, {
  isObjectId: true,
  get str() { return this[PARTS][1]; },
  valueOf() { return this.str; },
  equals(other) { return this.str === other?.str; },
  getTimestamp() { return new Date(parseInt(this.str.slice(0, 8), 16) * 1000); },
  toJSON() { return { $oid: this.str }; },
  toString() { return `ObjectId("${this.str}")`; },
});

function timestampParts(t = 0, i = 0) {
  const parts = typeof t === "object" && "t" in t ? [+t.t, +t.i] : [+t, +i];
  check(parts.every((part) => part >= 0 && part < 2 ** 32), "a Timestamp needs two 32-bit numbers");
  return parts;
}

const Timestamp = bsonType("Timestamp", "timestamp", timestampParts, {
  get t() { return this[PARTS][1]; },
  get i() { return this[PARTS][2]; },
  getTime() { return this.t; },
  getInc() { return this.i; },
  toJSON() { return { $timestamp: { t: this.t, i: this.i } }; },
  toString() { return `Timestamp(${this.t}, ${this.i})`; },
});

function binaryParts(subtype, base64) {
  check(subtype >= 0 && subtype < 256, "a binary subtype lies between 0 and 255");
  return [subtype | 0, Uint8Array.fromBase64(base64).toBase64()];
}

const BinData = bsonType("BinData", "binData", binaryParts, {
  get type() { return this[PARTS][1]; },
  get len() { return atob(this.base64()).length; },
  subtype() { return this.type; },
  length() { return this.len; },
  base64() { return this[PARTS][2]; },
  hex() { return Uint8Array.fromBase64(this.base64()).toHex(); },
  toJSON() { return { $binary: this.base64(), $type: String(this.type).padStart(2, "0") }; },
  toString() { return `BinData(${this.type},"${this.base64()}")`; },
});

function HexData(subtype, digits) {
  return BinData(subtype, Uint8Array.fromHex(digits).toBase64());
}

function uuid(subtype, text = `${randomHex(12)}4${randomHex(3)}8${randomHex(15)}`) {
  const digits = text.replaceAll("-", "");
  check(digits.length === 32, `a UUID needs 32 hexadecimal digits, not "${text}"`);
  return HexData(subtype, digits);
}

bsonType("Code", "javascript", (code = "") => [String(code)], {
  get code() { return this[PARTS][1]; },
  toString() { return this.code; },
});

for (const [name, type] of [["MinKey", "minKey"], ["MaxKey", "maxKey"]]) {
  const construct = bsonType(name, type, () => [], { toJSON: () => ({ ["$" + type]: 1 }) });
  named(construct, name)[PARTS] = [type]; // the bare name stands for the value too
}

const ISO_DATE =
  /^(\d{4})-?(\d\d)-?(\d\d)(?:[T ](\d\d)(?::?(\d\d)(?::?(\d\d)(?:\.(\d+))?)?)?(?:Z|([-+]\d\d):?(\d\d)?)?)?$/;

/** A time with no zone is in UTC. */
function ISODate(text) {
  if (typeof text !== "string") return text === undefined ? new Date() : new Date(text);
  const [, year, month, day, hour = "00", minute = "00", second = "00", fraction = "", hours, minutes = "00"] =
    ISO_DATE.exec(text) ?? [];
  const time = `${hour}:${minute}:${second}.${fraction.padEnd(3, "0").slice(0, 3)}`;
  const date = new Date(`${year}-${month}-${day}T${time}${hours ? `${hours}:${minutes}` : "Z"}`);
  check(year && !isNaN(date), `"${text}" is not an ISO date`, 139);
  return date;
}

function DBRef($ref, $id, $db) {
  return { __proto__: DBRef.prototype, $ref, $id, ...($db !== undefined && { $db }) };
}
named(DBRef.prototype, "DBRef");

Object.assign(globalThis, { HexData, ISODate, DBRef });
