// Makes local time UTC, as on a usual server, so that results do not depend on where they are run.

const DATE_ONLY = /^[-+]?\d{4,6}(-\d\d){0,2}$/;
const NAMES_ZONE = /\dZ$|\b(Z|GMT|UTC?|[ECMP][SD]T)\b|:\d\d(\.\d+)?\s*[-+]\d\d/i;
const parseDate = NativeDate.parse;

function parseInUtc(given) {
  const text = String(given).trim();
  if (DATE_ONLY.test(text) || NAMES_ZONE.test(text)) return parseDate(text);
  return parseDate(text + (/\dT\d/.test(text) ? "Z" : " GMT"));
}

globalThis.Date = new Proxy(NativeDate, {
  apply: () => String(new NativeDate()),
  construct(_, given, kind) {
    if (given.length > 1) given = [NativeDate.UTC(...given)];
    else if (typeof given[0] === "string") given = [NativeDate.parse(given[0])];
    return Reflect.construct(NativeDate, given, kind);
  },
});
NativeDate.parse = parseInUtc;

function describing(describe) {
  return function () {
    return isNaN(this) ? "Invalid Date" : describe(...this.toUTCString().split(/,? /), this);
  };
}

const dates = NativeDate.prototype;
for (const name of Object.getOwnPropertyNames(dates)) {
  if (/^[gs]etUTC/.test(name)) dates[name.replace("UTC", "")] = dates[name];
}
Object.assign(dates, {
  getTimezoneOffset: () => 0,
  getYear() { return this.getUTCFullYear() - 1900; },
  toDateString: describing((weekday, day, month, year) => `${weekday} ${month} ${day} ${year}`),
  toTimeString: describing((weekday, day, month, year, time) => `${time} GMT+0000 (UTC)`),
  toString: describing((...parts) => `${parts.at(-1).toDateString()} ${parts.at(-1).toTimeString()}`),
});
