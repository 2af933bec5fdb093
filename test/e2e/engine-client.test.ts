import { afterAll, beforeAll, expect, test } from "vitest";
import { dockerEngine } from "../../src/platform/engine/docker.ts";
import type { Engine } from "../../src/platform/engine/engine.ts";
import { image, onEachEngine } from "../lab/index.ts";

onEachEngine("the engine's client", (host) => {
  let engine: Engine;
  beforeAll(() => {
    engine = dockerEngine(host().env);
  });
  afterAll(() => engine?.close());

  test("meets the engine and the image store that the test asked for", async () => {
    const { version, store } = host();
    const major = Number.parseInt((await engine.info()).version, 10);
    // A later engine stands in for 28 once Debian has moved on.
    expect(Math.min(major, 28)).toBe(Number.parseInt(version, 10));
    const driver = await host().docker(["info", "--format", "{{.DriverStatus}}"]);
    expect(driver.includes("io.containerd.snapshotter") ? "containerd" : "classic").toBe(store);
  });

  test("a network is known by its name or its whole id, and never by the start of its id", async () => {
    const id = await host().docker(["network", "create", "backend"]);
    const start = id.slice(0, 8);
    await host().docker(["run", "-d", "--init", "--name", "user", "--network", "backend", image, "sleep", "600"]);
    const found = ["backend", id, start, "back"].map((name) => engine.exists("network", name));
    expect(await Promise.all(found)).toEqual([true, true, false, false]);
    expect([await engine.networkUsers("backend"), await engine.networkUsers(start)]).toMatchObject([
      [{ name: "user" }],
      [],
    ]);

    await engine.removeContainer("user");
    await engine.removeNetwork(start);
    expect(await engine.exists("network", "backend")).toBe(true);
    await engine.removeNetwork("backend");
    expect(await engine.exists("network", "backend")).toBe(false);
  });

  test("a container that is gone runs no command", async () => {
    const result = await engine.exec("0".repeat(64), { command: ["true"], timeoutMs: 60_000 });
    expect(result).toEqual({ exitCode: null, output: "" });
  });

  test("a container that is gone counts as stopped, but not as restarted", async () => {
    await engine.control("0".repeat(64), "stop");
    await expect(engine.control("0".repeat(64), "restart")).rejects.toThrow(/404: No such container/);
  });
});
