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
const THRIFTY = [
  ["--optimize-for-size", "--no-optimize-for-size --max-semi-space-size=0"],
  ["--no-turbofan", "--turbofan"],
] as const;
const SMALL_HEAP = [...THRIFTY, ["--semi-space-growth-factor=1", "--semi-space-growth-factor=2"]] as const;
let isSmall = false;

function setFlags(...flags: string[]): void {
  for (const flag of flags) process.getBuiltinModule("node:v8").setFlagsFromString(flag);
}

/** For a daemon, which mostly waits. V8's defaults favour throughput, and double its memory after a burst of deploys. */
export function keepHeapSmall(): void {
  setFlags(...SMALL_HEAP.map(([small]) => small));
  isSmall = true;
  // Before the launcher stores the bytecode.
  process.prependOnceListener("exit", () => setFlags(...SMALL_HEAP.map(([, usual]) => usual)));
}

/** A burst is that many bytes with no such pause among them. A small heap bears few bytes in dead buffers. */
const BURST = { bytes: 16 * 2 ** 20, pauseMs: 1000, roomBytes: 64 * 2 ** 20 };
const SWEEP_BYTES = { usual: 2 * 2 ** 20, burst: 8 * 2 ** 20 };
let burstBytes = 0;
let burstEnd: NodeJS.Timeout | undefined;

/** V8 counts dead buffers against the heap's room to grow, which is a few megabytes in a process that does little. */
function beginBurst(): void {
  const { used_heap_size } = process.getBuiltinModule("node:v8").getHeapStatistics();
  setFlags(`--heap-growing-percent=${Math.max(50, Math.round((100 * BURST.roomBytes) / used_heap_size))}`);
  if (isSmall) setFlags(...THRIFTY.map(([, usual]) => usual));
  process.prependOnceListener("exit", endBurst);
}

function endBurst(): void {
  process.off("exit", endBurst);
  burstBytes = 0;
  setFlags("--heap-growing-percent=0");
  if (isSmall) setFlags(...THRIFTY.map(([small]) => small));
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
  const inBurst = burstBytes >= BURST.bytes;
  if (unswept < SWEEP_BYTES[inBurst ? "burst" : "usual"]) return;
  burstBytes += unswept;
  unswept = 0;
  if (!inBurst && burstBytes >= BURST.bytes) beginBurst();
  burstEnd ??= setTimeout(endBurst, BURST.pauseMs).unref();
  burstEnd.refresh();
  if (!collect) {
    setFlags("--expose-gc");
    collect = process.getBuiltinModule("node:vm").runInNewContext("gc");
    setFlags("--no-expose-gc");
  }
  setFlags(...THREADED.map((flag) => `--no-${flag}`));
  collect?.({ type: "minor" });
  setFlags(...THREADED.map((flag) => `--${flag}`));
}
