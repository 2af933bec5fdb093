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
