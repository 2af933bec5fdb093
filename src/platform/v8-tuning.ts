declare const WebAssembly: { Module: new (bytes: Uint8Array) => object };

const OPTIMISING = ["wasm-tier-up", "wasm-dynamic-tiering", "wasm-lazy-compilation"];

/**
 * Has V8 compile WebAssembly once, with its baseline compiler. It would otherwise optimise undici's HTTP parser after
 * a few replies, which takes 40 MB and more time than the rest of a tick, and which the process awaits before it exits.
 */
export function skipWasmOptimising(): void {
  WebAssembly.Module = new Proxy(WebAssembly.Module, {
    construct(target, args) {
      const { setFlagsFromString } = process.getBuiltinModule("node:v8");
      for (const flag of OPTIMISING) setFlagsFromString(`--no-${flag}`);
      try {
        return Reflect.construct(target, args);
      } finally {
        // While any flag differs, V8 rejects all cached bytecode, Node's own too.
        for (const flag of OPTIMISING) setFlagsFromString(`--${flag}`);
      }
    },
  });
}

/** Each with what undoes it, and whatever it implies. */
const SMALL_HEAP = [
  ["--optimize-for-size", "--no-optimize-for-size --max-semi-space-size=0"],
  ["--semi-space-growth-factor=1", "--semi-space-growth-factor=2"],
  ["--no-turbofan", "--turbofan"],
] as const;

/** A small heap bears fewer bytes in dead buffers before V8 marks all of it. */
const SWEEP_BYTES = { usual: 8 * 2 ** 20, small: 2 * 2 ** 20 };
let heap: keyof typeof SWEEP_BYTES = "usual";

/** For a daemon, which mostly waits. V8's defaults favour throughput, and double its memory after a burst of deploys. */
export function keepHeapSmall(): void {
  const { setFlagsFromString } = process.getBuiltinModule("node:v8");
  for (const [small] of SMALL_HEAP) setFlagsFromString(small);
  heap = "small";
  // Before the launcher stores the bytecode.
  process.prependOnceListener("exit", () => {
    for (const [, usual] of SMALL_HEAP) setFlagsFromString(usual);
  });
}

const BURST = { bytes: 16 * 2 ** 20, pauseMs: 1000 };
let burstBytes = 0;
let burstEnd: NodeJS.Timeout | undefined;

/** Without the optimising compiler, passing a dump on takes a daemon half as long again. So it is on for that time. */
function optimiseInBurst(bytes: number): void {
  const { setFlagsFromString } = process.getBuiltinModule("node:v8");
  if (burstBytes < BURST.bytes && burstBytes + bytes >= BURST.bytes) setFlagsFromString("--turbofan");
  burstBytes += bytes;
  burstEnd ??= setTimeout(() => {
    burstBytes = 0;
    setFlagsFromString("--no-turbofan");
  }, BURST.pauseMs).unref();
  burstEnd.refresh();
}

/** With so little alive, waking other threads costs more than they save, and they free the buffers too late. */
const THREADED = ["parallel-scavenge", "concurrent-array-buffer-sweeping"];
let unswept = 0;
let collect: ((options: { type: "minor" }) => void) | undefined;

/**
 * Call it for bytes that only pass through. Their buffers lie outside the heap, so V8 sees no need for a cheap collection
 * of young objects, and then marks the whole heap again and again. That took two thirds of a streaming agent's time.
 */
export function sweepAfter(bytes: number): void {
  unswept += bytes;
  if (unswept < SWEEP_BYTES[heap]) return;
  if (heap === "small") optimiseInBurst(unswept);
  unswept = 0;
  const { setFlagsFromString } = process.getBuiltinModule("node:v8");
  if (!collect) {
    setFlagsFromString("--expose-gc");
    collect = process.getBuiltinModule("node:vm").runInNewContext("gc");
    setFlagsFromString("--no-expose-gc");
  }
  for (const flag of THREADED) setFlagsFromString(`--no-${flag}`);
  collect?.({ type: "minor" });
  for (const flag of THREADED) setFlagsFromString(`--${flag}`);
}
