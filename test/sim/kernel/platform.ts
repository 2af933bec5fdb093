// Whatever Node would do on another thread, by its own clock or at random, a run must do in its own steps.
import crypto from "node:crypto";
import { Transform } from "node:stream";
import timers from "node:timers/promises";
import zlib from "node:zlib";
import { Controller, Signal } from "./abort.ts";
import { EPOCH_MS } from "./scheduler.ts";
import type { World } from "./world.ts";

const REMEMBERED = 2000;

let world: World;
const undos: (() => void)[] = [];
const keys = new Map<string, crypto.KeyObject>();

function replace(owner: object, values: Record<string, unknown>) {
  for (const [name, value] of Object.entries(values)) {
    const before = Object.getOwnPropertyDescriptor(owner, name);
    undos.push(() => (before ? Object.defineProperty(owner, name, before) : delete owner[name]));
    Object.defineProperty(owner, name, { value, configurable: true, writable: true });
  }
}

/** For a function that gives the same for the same text, and whose result nobody changes. */
export function remembering<T>(work: (text: string) => T) {
  const known = new Map<string, T>();
  return (text: string) => {
    let result = known.get(text);
    if (result !== undefined) return result;
    if (known.size >= REMEMBERED) known.clear();
    result = work(text);
    known.set(text, result);
    return result;
  };
}

function wholeStream(convert: (bytes: Buffer) => Buffer) {
  const chunks: Buffer[] = [];
  return new Transform({
    transform(chunk, _encoding, done) {
      chunks.push(chunk);
      done();
    },
    flush(done) {
      try {
        done(null, convert(Buffer.concat(chunks)));
      } catch (error) {
        done(error as Error);
      }
    },
  });
}

const es256 = (key: CryptoKey) => ({ key: crypto.KeyObject.from(key), dsaEncoding: "ieee-p1363" }) as const;

export function leaveWorld() {
  for (const undo of undos.splice(0).reverse()) undo();
}

/** Until `leaveWorld`, this process can do nothing but simulate. */
export function enterWorld(next: World) {
  const first = undos.length === 0;
  world = next;
  keys.clear();
  if (!first) return;
  const later = (ms: number, run: (...args: unknown[]) => void, args: unknown[]) => {
    const timer = { cancel: world.scheduler.after(ms, () => run(...args)), unref: () => timer };
    return timer;
  };
  replace(globalThis, {
    setTimeout: (run, ms, ...args) => later(ms, run, args),
    setImmediate: (run, ...args) => later(0, run, args),
    clearTimeout: (timer) => timer?.cancel(),
    AbortController: Controller,
    AbortSignal: Signal,
  });
  replace(timers, { setImmediate: () => world.scheduler.sleep(0), setTimeout: (ms) => world.scheduler.sleep(ms) });
  replace(Date, { now: () => EPOCH_MS + world.nowMs });
  replace(Math, { random: () => world.random.next() });
  replace(crypto, { randomUUID: () => world.random.uuid(), randomBytes: (count) => world.random.bytes(count) });
  replace(crypto.subtle, {
    sign: async (_, key, data) => crypto.sign("sha256", data, es256(key)),
    verify: async (_, key, signature, data) => crypto.verify("sha256", data, es256(key), signature),
  });
  // Node is to stop opening keys that are not extractable, which `es256` must do. Node 20 has no such method.
  const { toCryptoKey } = crypto.KeyObject.prototype;
  if (toCryptoKey) {
    replace(crypto.KeyObject.prototype, {
      toCryptoKey(algorithm, _extractable, usages) {
        return toCryptoKey.call(this, algorithm, true, usages);
      },
    });
  }
  // Each simulated start of an agent reads its key again, which takes OpenSSL most of a millisecond.
  const { createPrivateKey } = crypto;
  replace(crypto, {
    createPrivateKey(given) {
      if (!Buffer.isBuffer(given)) return createPrivateKey(given);
      const pem = given.toString();
      if (!keys.has(pem)) keys.set(pem, createPrivateKey(given));
      return keys.get(pem);
    },
  });
  replace(zlib, { createGzip: () => wholeStream(zlib.gzipSync), createGunzip: () => wholeStream(zlib.gunzipSync) });
}
