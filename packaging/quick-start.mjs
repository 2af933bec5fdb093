// esbuild plugins that take work out of every start.
import { readFile } from "node:fs/promises";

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

/** undici loads Node's HTTP/2 at once, though it calls this one function only when a server has agreed to speak it. */
export const deferHttp2 = {
  name: "defer-http2",
  setup(build) {
    const namespace = "deferred";
    build.onResolve({ filter: /^\.\/client-h2\.js$/, namespace: "file" }, ({ resolveDir }) => ({
      path: "client-h2",
      namespace,
      pluginData: resolveDir,
    }));
    build.onLoad({ filter: /./, namespace }, ({ pluginData: resolveDir }) => ({
      contents: 'module.exports = (...args) => require("./client-h2.js")(...args);',
      resolveDir,
    }));
  },
};
