import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { cgroupDirs, identify, isAlive } from "../lab/cleanup.mjs";
import {
  describeWith,
  type Machine,
  type Network,
  program,
  projectDir,
  start,
  startNetwork,
  until,
} from "../lab/index.ts";

describeWith(["engine"], "the lab's janitor", () => {
  test("leaves no process, cgroup or folder when a test worker is killed", async () => {
    const script = `
      import { importBusybox, startEngine } from "./engine.mjs";
      import { must } from "./process.mjs";
      const { dir, socketPath, namespace } = await startEngine();
      const env = { DOCKER_HOST: "unix://" + socketPath };
      await importBusybox(env);
      await must([${JSON.stringify(program("docker"))}, "run", "-d", "lab/busybox:1", "sleep", "600"], { env });
      console.log(JSON.stringify({ dir, pid: namespace.pid }));`;
    const worker = start([process.execPath, "--input-type=module", "-e", script], {
      cwd: join(projectDir, "test/lab"),
    });
    const { dir, pid } = await until(() => JSON.parse(worker.stdout));
    const init = identify(pid);
    expect(cgroupDirs(basename(dir))).not.toEqual([]);

    await worker.stop("SIGKILL");

    await until(() => !existsSync(dir));
    expect(isAlive(init)).toBe(false);
    expect(cgroupDirs(basename(dir))).toEqual([]);
  });
});

describeWith(["network"], "the lab's network", () => {
  let network: Network;
  let one: Machine;
  let other: Machine;

  async function reaches(from: Machine, to: Machine, timeoutS = 2) {
    const argv = ["timeout", String(timeoutS), program("busybox"), "nc", to.address, "80"];
    return (await from.exec(argv)).stdout === "hello\n";
  }

  beforeAll(async () => {
    network = await startNetwork();
    one = await network.addMachine();
    other = await network.addMachine();
    for (const machine of [one, other])
      machine.spawn([program("busybox"), "nc", "-ll", "-p", "80", "-e", "echo", "hello"]);
    await until(async () => (await reaches(one, other)) && (await reaches(other, one)));
  });
  afterAll(() => network.stop());

  test.each([false, true])("blocks one direction only, until it heals (refusing: %s)", async (refuse) => {
    await network.block(one, other, { refuse });
    expect(await reaches(one, other)).toBe(false);
    expect(await reaches(other, one, 60)).toBe(true);
    await network.heal();
    expect(await reaches(one, other, 60)).toBe(true);
  });

  test("partitions both directions", async () => {
    await network.partition(one, other);
    expect(await Promise.all([reaches(one, other), reaches(other, one)])).toEqual([false, false]);
    await network.heal();
  });
});
