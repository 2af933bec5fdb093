import { Secret } from "../../src/core/secret.ts";
import { renderModel } from "../../src/node/stack/prepare/render/model.ts";
import type { Compose } from "../../src/platform/compose/compose.ts";
import { composeProgram } from "../../src/platform/compose/program.ts";
import { defaultConfig } from "../../src/platform/config.ts";
import { systemDisk } from "../../src/platform/disk.ts";
import { bundleOf } from "../bundle/archives.ts";
import { standaloneEnv } from "../lab/cli.ts";
import { tempDir } from "../lab/index.ts";

/** A Compose file with one service, `app`, that has these flow-style settings, and more at the top level. */
export const app = (settings = "", top = "") => `services:\n  app: {image: demo/app, ${settings}}\n${top}\n`;

/** Renders a folder with one real Compose. The result has the model or the `failure`, and the number of calls. */
export function rendererFor(version) {
  let program: Compose;
  return async (files, { secrets, vars = {}, values, config = {}, prepare, awayFromNode } = {}) => {
    program ??= composeProgram(undefined, { PATH: standaloneEnv(version).PATH });
    const dir = tempDir(typeof files === "string" ? { "compose.yaml": files } : files);
    prepare?.(dir);
    const { bundle } = await bundleOf(dir, { stack: "shop", values });
    let calls = 0;
    const run = (call) => {
      calls++;
      return program.run(call);
    };
    const result = await renderModel(
      { disk: systemDisk, compose: { ...program, run } },
      {
        ...{
          bundle,
          stack: "shop",
          config: { ...defaultConfig(), ...config },
          workDir: tempDir(),
          awayFromNode,
          vars: vars ?? undefined,
        },
        secrets: secrets && new Map(Object.entries(secrets).map(([name, value]) => [name, new Secret(value)])),
      },
    ).catch((failure) => ({ failure }));
    return { ...result, bundle, calls, verdict: result.failure ? String(result.failure) : "ok" };
  };
}

export const needing = (...names) => `secrets:\n${names.map((name) => `  ${name}: {path: p}\n`).join("")}`;
