import { afterAll, beforeAll, expect, test } from "vitest";
import { dockerEngine } from "../../src/platform/engine/docker.ts";
import type { Engine } from "../../src/platform/engine/engine.ts";
import { image, onEachEngine, until } from "../lab/index.ts";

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

  test("a container is asked for a page only inside its own project, and the helper is removed", async () => {
    const run = (name: string, project: string, network: string, script = "sleep 600") => {
      const label = `com.docker.compose.project=${project}`;
      return host().docker([
        "run",
        "-d",
        "--init",
        "--name",
        name,
        "-l",
        label,
        "--net",
        network,
        image,
        "sh",
        "-c",
        script,
      ]);
    };
    const ask = (name: string, path = "/", port = 80) => engine.httpStatus(name, { port, path, timeoutMs: 60_000 });
    await host().docker(["network", "create", "--internal", "inner"]);
    await run("web", "shop", "inner", "mkdir /tmp/folder; echo up > /tmp/index.html; exec httpd -f -h /tmp");
    await run("sidecar", "shop", "container:web");
    await run("stranger", "other", "container:web");
    await run("on-host", "shop", "host");
    await until(async () => (await host().docker(["exec", "web", "netstat", "-ltn"])).includes(":80 "));

    expect(await ask("sidecar")).toEqual({ status: 200 });
    expect(await ask("web", "/folder")).toEqual({ status: 302 });
    expect(await ask("web", "/$(reboot)%s")).toEqual({ status: expect.toBeOneOf([400, 404]) });
    expect(await ask("web", "/", 81)).toEqual({ silence: "connection refused" });
    expect(await ask("stranger")).toEqual({ unasked: expect.stringContaining("outside the stack") });
    expect(await ask("on-host")).toEqual({ unasked: expect.stringContaining("host's network") });
    expect(await host().docker(["ps", "-aq", "-f", "label=dev.tugd.helper"])).toBe("");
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
