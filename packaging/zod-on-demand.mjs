// Stands in for zod in the agent's bundle. A command loads a thousand schemas and needs few of them, and building them
// all was a fifth of its start. Here a schema is built when it is first used, and equal plain ones are built only once.
import * as zod from "zod";

export * from "zod";

/** The methods that give a new schema, and have no other effect. */
const DERIVING = `array catch catchall default describe extend gt gte int length lt lte max min nonnegative nullable
  nullish omit optional or partial pick pipe positive prefault readonly refine regex superRefine transform trim`;

// zod's own would build every part of a schema to see if it contains itself. That matters only for input which does
// too, and the schemas that contain themselves read JSON.
zod.config({ memoizer: { alloc: (_schema, _payload, empty) => empty, guard() {}, attach() {} } });

class Deferred {
  #build;
  #built;
  #derived;

  constructor(build) {
    this.#build = build;
  }

  static real(deferred) {
    deferred.#built ??= deferred.#build();
    return deferred.#built;
  }

  /** `source[name](...args)`. A schema never changes, so `string().optional()` can be the same one everywhere. */
  static derive(source, name, args) {
    const derived = new Deferred(() => Deferred.real(source)[name](...args));
    if (args.length > 0) return derived;
    source.#derived ??= {};
    source.#derived[name] ??= derived;
    return source.#derived[name];
  }

  get _zod() {
    return Deferred.real(this)._zod;
  }
}

for (const name of DERIVING.split(/\s+/)) {
  Deferred.prototype[name] = function (...args) {
    return Deferred.derive(this, name, args);
  };
}
// Everything else is the real schema's.
Object.setPrototypeOf(Deferred.prototype, new Proxy({}, { get: (_, name, deferred) => Deferred.real(deferred)[name] }));

function deferring(build) {
  const source = new Deferred(() => ({ build }));
  return (...args) => Deferred.derive(source, "build", args);
}

export const array = deferring(zod.array);
export const boolean = deferring(zod.boolean);
export const discriminatedUnion = deferring(zod.discriminatedUnion);
export const lazy = deferring(zod.lazy);
export const literal = deferring(zod.literal);
export const looseObject = deferring(zod.looseObject);
export const number = deferring(zod.number);
export const object = deferring(zod.object);
export const preprocess = deferring(zod.preprocess);
export const record = deferring(zod.record);
export const strictObject = deferring(zod.strictObject);
export const string = deferring(zod.string);
export const tuple = deferring(zod.tuple);
export const union = deferring(zod.union);
export const unknown = deferring(zod.unknown);
const enumeration = deferring(zod.enum);

export { enumeration as enum };
