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
