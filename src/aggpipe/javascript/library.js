// What the server gives its scripts beyond the language itself.

Object.assign(Array, {
  sum(items) {
    if (!items.length) return null;
    let total = items[0];
    for (let i = 1; i < items.length; i++) total += items[i];
    return total;
  },
  avg: (items) => (items.length ? Array.sum(items) / items.length : null),
  stdDev(items) {
    const mean = Array.avg(items);
    return Math.sqrt(Array.avg(items.map((item) => (item - mean) ** 2)) ?? 0);
  },
  contains: (items, wanted) => items.some((item) => item == wanted),
  unique: (items) => items.filter((item, i) => items.findIndex((other) => other == item) === i),
});

Object.extend = function (target, source, deep) {
  for (const name in source) {
    const value = source[name];
    const nested = deep && (isArray(value) || value?.constructor === Object);
    target[name] = nested ? Object.extend(isArray(value) ? [] : {}, value, deep) : value;
  }
  return target;
};
Object.merge = (first, second, deep) => Object.extend(Object.extend({}, first, deep), second, deep);
Object.keySet = keys;

/** The shell's notation, always on one line. */
function tojson(value) {
  if (typeof value === "string") return stringify(value);
  if (value instanceof NativeDate) return `ISODate("${value.toISOString().replace(".000", "")}")`;
  if (value === null || typeof value !== "object" || partsOf(value)) return String(value);
  if (isArray(value)) return value.length ? `[ ${value.map(tojson).join(", ")} ]` : "[ ]";
  const fields = keys(value).map((name) => `${stringify(name)} : ${tojson(value[name])}`);
  return fields.length ? `{ ${fields.join(", ")} }` : "{ }";
}

const MD5_SHIFTS = [7, 12, 17, 22, 5, 9, 14, 20, 4, 11, 16, 23, 6, 10, 15, 21];
const MD5_SINES = Array.from({ length: 64 }, (_, i) => (Math.abs(Math.sin(i + 1)) * 2 ** 32) | 0);

/** RFC 1321. Python's cannot be called while a time limit is set. */
function hex_md5(text) {
  check(typeof text === "string", "hex_md5 takes a string", 10261);
  const bytes = unescape(encodeURIComponent(text.toWellFormed()));
  const message = new DataView(new ArrayBuffer((((bytes.length + 8) >> 6) + 1) * 64));
  for (let i = 0; i < bytes.length; i++) message.setUint8(i, bytes.charCodeAt(i));
  message.setUint8(bytes.length, 0x80);
  message.setBigUint64(message.byteLength - 8, BigInt(bytes.length * 8), true);
  let sums = [0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476];
  for (let block = 0; block < message.byteLength; block += 64) {
    let [a, b, c, d] = sums;
    for (let i = 0; i < 64; i++) {
      const round = i >> 4;
      const mixed = [(b & c) | (~b & d), (d & b) | (~d & c), b ^ c ^ d, c ^ (b | ~d)][round];
      const word = message.getInt32(block + 4 * ([i, 5 * i + 1, 3 * i + 5, 7 * i][round] % 16), true);
      const sum = (a + mixed + MD5_SINES[i] + word) | 0;
      const shift = MD5_SHIFTS[4 * round + (i % 4)];
      a = d;
      d = c;
      c = b;
      b = (b + ((sum << shift) | (sum >>> (32 - shift)))) | 0;
    }
    sums = [a, b, c, d].map((part, i) => (part + sums[i]) | 0);
  }
  return Uint8Array.from(sums.flatMap((sum) => [sum, sum >> 8, sum >> 16, sum >> 24])).toHex();
}

Object.assign(globalThis, {
  tojson,
  tojsononeline: tojson,
  hex_md5,
  UUID: function (text) { return uuid(text === undefined || text.includes("-") ? 4 : 3, text); },
  MD5: function (digits) { return HexData(5, digits); },
  isString: (value) => typeof value === "string",
  isNumber: (value) => typeof value === "number",
  isObject: (value) => typeof value === "object",
  assert: (holds, message) => check(holds, `assert failed${message ? ` : ${message}` : ""}`, 139),
  // A script cannot wait, so this keeps busy, and counts against the time limit.
  sleep(millis) {
    check(typeof millis === "number", "sleep takes a single numeric argument", 139);
    for (const end = now() + millis; now() < end; );
  },
  // These write to the server's log, which a client never sees.
  print() {},
  printjson() {},
  printjsononeline() {},
});
