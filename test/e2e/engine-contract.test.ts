import { setTimeout as sleep } from "node:timers/promises";
import { composeProgram } from "../../src/platform/compose/program.ts";
import { dockerEngine } from "../../src/platform/engine/docker.ts";
import { image, onEachEngine, tempDir, writeFiles } from "../lab/index.ts";
import { engineContract } from "../sim/engine-contract.ts";

onEachEngine(
  "the real engine keeps the simulation's contract",
  (host) => {
    engineContract((work) => {
      const { env, stopEngine, startEngine } = host();
      const engine = dockerEngine(env);
      const folder = (files: Record<string, string>) => {
        const dir = tempDir();
        writeFiles(dir, files);
        return dir;
      };
      const compose = composeProgram(undefined, env);
      return work({ engine, compose, image, folder, sleep, stopEngine, startEngine }).finally(() => engine.close());
    });
  },
  { runc: true },
);
