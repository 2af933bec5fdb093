// esbuild plugins that take work out of every start.
import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";

/** esbuild keeps the whole of a namespace that is imported by name: with `{ z }`, all of zod's locales and converters. */
export const shakeZod = {
  name: "shake-zod",
  setup(build) {
    build.onLoad({ filter: /\.ts$/, namespace: "file" }, async ({ path }) => ({
      contents: (await readFile(path, "utf8")).replace('import { z } from "zod";', 'import * as z from "zod";'),
      loader: "ts",
    }));
  },
};

export const deferZod = {
  name: "defer-zod",
  setup(build) {
    const path = fileURLToPath(new URL("zod-on-demand.mjs", import.meta.url));
    build.onResolve({ filter: /^zod$/ }, ({ importer }) => (importer === path ? undefined : { path }));
  },
};

/** Leaves out every command but the two that run all day. Even code that never runs costs them time and memory. */
export const loopOnly = {
  name: "loop-only",
  setup(build) {
    build.onResolve({ filter: /\.ts$/, namespace: "file" }, ({ importer, kind, path }) => {
      const isCommand = kind === "dynamic-import" && importer.endsWith("/src/cli/commands.ts");
      return isCommand && !/^\.\/node\/(tick|agent)\.ts$/.test(path) ? { path, external: true } : undefined;
    });
  },
};

const onFirstCall = (path) => `module.exports = (...args) => require(${JSON.stringify(path)})(...args);`;

/** What libraries load at once and a command seldom or never uses: who asks for it, its name, and what they get. */
const STAND_INS = [
  // Called when a server has agreed to speak HTTP/2.
  [/\/undici\/lib\/dispatcher\/client\.js$/, /^\.\/client-h2\.js$/, onFirstCall("./client-h2.js")],
  // For one constant, and to recognise a request body that came from a server of Node's, which ours never do.
  [/\/undici\/lib\/(core\/util|dispatcher\/client)\.js$/, /^node:http$/, "exports.maxHeaderSize = 16384;"],
  // Node's assert brings its differ and its colours.
  [
    /\/(undici|sonic-boom)\//,
    /^(node:)?assert$/,
    `const holds = (value, message) => value || require("node:assert")(value, message ?? "An assertion failed");
     module.exports = new Proxy(holds, { get: (_, name) => require("node:assert")[name] });`,
  ],
  // Every command reads a file of text, and hardly any is not UTF-8.
  [
    /\/src\/core\/decode\.ts$/,
    /^@exodus\/bytes\/encoding-lite\.js$/,
    `exports.legacyHookDecode = (bytes, fallback) => require("node:buffer").isUtf8(bytes)
       ? bytes.toString().replace(/^\\uFEFF/, "")
       : require("@exodus/bytes/encoding-lite.js").legacyHookDecode(bytes, fallback);`,
  ],
  // Transports log from a worker thread. tugd has neither.
  [/\/pino\/(pino|lib\/tools)\.js$/, /^\.\/(lib\/)?transport$/, onFirstCall("pino/lib/transport.js")],
  [/\/pino\/lib\/tools\.js$/, /^(node:)?worker_threads$/, "exports.isMainThread = true;"],
];

export const loadLess = {
  name: "load-less",
  setup(build) {
    const namespace = "stand-in";
    for (const [index, [asker, filter]] of STAND_INS.entries()) {
      build.onResolve({ filter, namespace: "file" }, ({ importer, resolveDir }) =>
        asker.test(importer) ? { path: String(index), namespace, pluginData: resolveDir } : undefined,
      );
    }
    build.onLoad({ filter: /./, namespace }, ({ path, pluginData: resolveDir }) => ({
      contents: STAND_INS[path][2],
      resolveDir,
    }));
  },
};
