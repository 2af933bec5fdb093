import { mkdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { finishMove, prepareMove } from "../../../src/handoff/compose/move-mounts.ts";
import { stackPaths } from "../../../src/node/stack/state/paths.ts";
import { systemDisk } from "../../../src/platform/disk.ts";
import { tempDir } from "../../lab/files.ts";

function setUp() {
  const root = tempDir();
  const stateDir = join(root, "state");
  const paths = stackPaths(stateDir, "shop");
  const sources = [join(paths.data, "db"), join(paths.files, "tree/conf")];
  for (const source of sources) {
    mkdirSync(source, { recursive: true });
    writeFileSync(join(source, "x"), "kept");
  }
  const model = { services: { app: { volumes: sources.map((source) => ({ type: "bind", source, target: source })) } } };
  const stack = { node: { disk: systemDisk, stateDir }, paths };
  /** Prepares a move, whose disk fails at the given step of carrying it out. */
  async function crashAt(step: number): Promise<void> {
    let left = Number.POSITIVE_INFINITY;
    const failing =
      (name) =>
      (...args) =>
        left-- === 0 ? Promise.reject(new Error("crash")) : systemDisk[name](...args);
    const disk = { ...systemDisk, symlink: failing("symlink"), rename: failing("rename") };
    const move = await prepareMove({ node: { disk, stateDir }, paths }, model, join(root, "first"));
    left = step;
    await expect(move.carryOut()).rejects.toThrow("crash");
  }
  return { root, stack, model, crashAt };
}

const mounted = ({ model }) => model.services.app.volumes.map(({ source }) => source);

test.each([0, 1, 2])("a move that crashed at step %i finds the data again, also for another output", async (step) => {
  const { root, stack, model, crashAt } = setUp();
  await crashAt(step);
  await finishMove(stack);
  const move = await prepareMove(stack, model, join(root, "second"));
  await move.carryOut();
  for (const source of [...mounted(move), ...mounted({ model })])
    expect(readFileSync(join(source, "x"), "utf8")).toBe("kept");
});

test("a data folder that the engine made anew after such a crash is not taken for the data", async () => {
  const { root, stack, crashAt } = setUp();
  await crashAt(2);
  mkdirSync(stack.paths.data);
  await expect(finishMove(stack)).rejects.toThrow(`was moved to ${join(root, "first/mounts/data")}`);
});

test("a repeat leaves the copies that containers may already mount", async () => {
  const { root, stack, model } = setUp();
  const [, conf] = mounted(await prepareMove(stack, model, join(root, "out")));
  const { ino, ctimeMs } = statSync(conf);
  await prepareMove(stack, model, join(root, "out"));
  expect(statSync(conf)).toMatchObject({ ino, ctimeMs });
});

test("an output that leads into the state folder through a link is refused", async () => {
  const { root, stack, model } = setUp();
  symlinkSync(stack.paths.data, join(root, "link"));
  await expect(prepareMove(stack, model, join(root, "link/out"))).rejects.toThrow("lies in tugd's state folder");
});
