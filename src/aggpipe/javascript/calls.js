// Runs a user's function over the items of a request. engine.py is the other side.

const MAX_OUTPUTS = 1 << 16;
const STARTS_AS_FUNCTION = /^(?:\s|\/\/.*\n|\/\*(?:[^*]|\*(?!\/))*\*\/)*function\b/;
const NativeFunction = Function;
const functions = new NativeMap();

/** Like the server, it takes a function, or the body of one whose last expression is its result. */
function compiled(source) {
  if (!functions.has(source)) functions.set(source, compile(source));
  return functions.get(source);
}

function compile(source) {
  const expression = `(${source.trimEnd().replace(/;$/, "")}\n)`;
  if (STARTS_AS_FUNCTION.test(source)) return evaluateGlobally(expression);
  check(source.trim(), "the function is empty", 139);
  try {
    return NativeFunction(`return ${expression}`);
  } catch {
    return NativeFunction(/\breturn\b/.test(source) ? source : `return eval(${stringify(source)})`);
  }
}

/** A stored function is compiled when it is called, so a broken one harms only its callers. */
function functionOf(source) {
  const called = function (...given) {
    return compiled(source).apply(this, given);
  };
  return Object.defineProperty(called, "toString", { value: () => source });
}

/** Skips a constructor's checks, for parts that come from Python. */
const trusted = ({ prototype }, type) => (first, second) => ({
  __proto__: prototype,
  [PARTS]: second === undefined ? [type, first] : [type, first, second],
});

const BUILDERS = {
  double: Number,
  long: trusted(NumberLong, "long"),
  decimal: trusted(NumberDecimal, "decimal"),
  objectId: trusted(ObjectId, "objectId"),
  timestamp: trusted(Timestamp, "timestamp"),
  binData: trusted(BinData, "binData"),
  date: (millis) => new NativeDate(millis),
  regex: (pattern, flags) => new RegExp(pattern, flags),
  javascript: functionOf,
  javascriptWithScope: functionOf,
  minKey: MinKey,
  maxKey: MaxKey,
};

let table, places, outputs, state; // of the request being answered

const SERVER = {
  number: (number) => number,
  millis: (date) => date.getTime() || 0,
  entries: Object.entries,
  origin: (object) => (places ??= new NativeMap(table.map((entry, place) => [entry, place]))).get(object),
  other: (value) => check(false, `a ${typeof value} has no BSON type`),
};

/** The server moves `_id` to the front of a new document that a function returns. */
function returned(value) {
  const json = written(value, SERVER);
  return json?._id === undefined || "\0origin" in json ? json : tagged("idFirst", json);
}

function emit(key, value) {
  if (arguments.length !== 2) throw new Refusal(31220, "emit takes a key and a value");
  outputs.push(written(key, SERVER), written(value, SERVER));
}

// Each job deals with one item. `finish`, if there is one, follows the last.
const JOBS = {
  define: { each: (_, scope) => Object.assign(globalThis, scope) },
  call: { each: (called, given) => outputs.push(returned(called.apply({}, given))) },
  test: { each: (called, document) => outputs.push(!!called.call((globalThis.obj = document))) },
  emit: {
    each(called, document) {
      globalThis.emit = emit;
      if (typeof called.call(document) === "function") {
        throw new Refusal(2, "map gave a function instead of emitting; write it as function () {...}");
      }
    },
  },
  fold: {
    each(called, step) {
      if (!step.shift()) step[0] = state;
      else if (outputs.length) this.finish();
      state = called.apply({}, step);
      outputs.push(null); // only the last state of a run is wanted
    },
    finish: () => (outputs[outputs.length - 1] = returned(state)),
  },
};

function answer(request) {
  let done = 0;
  try {
    const [name, source, moment, parcel] = parse(request);
    const [job, called] = [JOBS[name], name === "define" ? null : compiled(source)];
    let items;
    [items, table] = unpacked(parcel, BUILDERS);
    [places, outputs] = [null, []];
    const deadline = now() + moment;
    do job.each(called, items[done]);
    while (++done < items.length && outputs.length < MAX_OUTPUTS && now() < deadline);
    done--; // so that what fails from here on is put down to the last item
    job.finish?.();
    return stringify([done + 1, outputs, 0, ""]);
  } catch (thrown) {
    table = places = outputs = state = null;
    return stringify([done, [], ...failure(thrown)]);
  } finally {
    table = places = outputs = state = null;
  }
}
