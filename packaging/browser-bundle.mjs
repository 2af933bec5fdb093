// `import { entry, gzipped } from "./main.tsx?bundled"` gives a browser program, so the hub serves it from memory.
// What the program loads with `import()` becomes a file of its own. A file's name changes with its content.
import { basename, resolve } from "node:path";
import { gzipSync } from "node:zlib";

const SUFFIX = /\?bundled$/;

/** What went into each browser program, for the list of licences. */
export const browserBuilds = [];

async function moduleFor(path) {
  const { build } = await import("esbuild");
  const result = await build({
    entryPoints: [path.replace(SUFFIX, "")],
    bundle: true,
    splitting: true,
    format: "esm",
    target: "es2022",
    outdir: "dist",
    entryNames: "[name]-[hash]",
    write: false,
    minify: true,
    metafile: true,
  });
  browserBuilds.push(result);
  const [script, { cssBundle }] = Object.entries(result.metafile.outputs).find(
    ([, { entryPoint }]) => entryPoint && resolve(entryPoint) === path.replace(SUFFIX, ""),
  );
  const entry = { script: basename(script), styles: basename(cssBundle) };
  const files = result.outputFiles.map((file) => [
    basename(file.path),
    gzipSync(file.contents, { level: 9 }).toString("base64"),
  ]);
  return `export const entry = ${JSON.stringify(entry)};\nexport const gzipped = ${JSON.stringify(Object.fromEntries(files))};\n`;
}

export const bundleForBrowser = {
  name: "bundle-for-browser",
  setup(build) {
    build.onResolve({ filter: SUFFIX }, ({ path, resolveDir }) => ({
      path,
      namespace: "browser",
      pluginData: resolve(resolveDir, path),
    }));
    build.onLoad({ filter: SUFFIX, namespace: "browser" }, async ({ pluginData }) => ({
      contents: await moduleFor(pluginData),
    }));
  },
};

/** The same for Vitest, which runs the hub from its source. */
export const bundleForBrowserInTests = {
  name: "bundle-for-browser",
  enforce: "pre",
  // It depends on more files than the one whose content the module cache would go by.
  configureVitest: ({ experimental_defineCacheKeyGenerator: keyBy }) =>
    keyBy(({ id }) => (SUFFIX.test(id) ? false : undefined)),
  load: (id) => (SUFFIX.test(id) ? moduleFor(id) : undefined),
};
