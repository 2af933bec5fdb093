// `import { js, css } from "./main.ts?bundled"` gives a browser program as text, so the hub serves it from memory.
import { resolve } from "node:path";

const SUFFIX = /\?bundled$/;

async function moduleFor(path) {
  const { build } = await import("esbuild");
  const { outputFiles } = await build({
    entryPoints: [path.replace(SUFFIX, "")],
    bundle: true,
    format: "esm",
    target: "es2022",
    outdir: "dist",
    write: false,
    minify: true,
  });
  return outputFiles
    .map(({ path: name, text }) => `export const ${name.split(".").at(-1)} = ${JSON.stringify(text)};\n`)
    .join("");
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
  load: (id) => (SUFFIX.test(id) ? moduleFor(id) : undefined),
};
