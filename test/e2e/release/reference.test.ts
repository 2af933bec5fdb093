import { expect, test } from "vitest";
import { image, tempDir } from "../../lab/index.ts";
import { newStack, onEachCompose, service } from "./fixture.ts";

onEachCompose("a stack", (host) => {
  test("has a variable with no value treated as Compose treats it, but never filled from the agent's", async () => {
    const stack = newStack(host());
    const base = await host().docker(["create", image, "true"]);
    await host().docker(["commit", "--change", "ENV GONE=image KEPT=image", base, `${stack.name}:env`]);
    const app = service({ image: `${stack.name}:env`, environment: ["GONE", "DOCKER_HOST", "TUGD_LOCK_HOLDER"] });
    const { exitCode } = await stack.tugd(stack.write({ services: { app } }), { GONE: "agent" });
    expect(exitCode).toBe(0);
    // Compose 2.26 leaves the image's value, and later ones remove it.
    const script = "env | grep -E '^(GONE|KEPT|DOCKER_|TUGD_)' | sort";
    const plain = tempDir({ "c.json": JSON.stringify({ services: { app: { ...app, environment: ["GONE"] } } }) });
    await host().docker(["compose", "-p", "plain", "-f", `${plain}/c.json`, "up", "-d"]);
    expect(await stack.exec("app", script)).toBe(await host().docker(["exec", "plain-app-1", "sh", "-c", script]));
  });

  test("is not moved off a volume that binds a folder with data, even while it is stopped", async () => {
    const stack = newStack(host());
    const device = tempDir({ rows: "kept" });
    const project = (name: string, volume: object) => ({
      services: { app: service({ volumes: [`${name}:/rows`] }) },
      top: { volumes: { [name]: volume } },
      manifest: { allow_privileged: true },
    });
    await stack.applied(project("bound", { driver_opts: { type: "none", o: "bind", device } }));
    await host().docker(["stop", stack.container("app")]);
    await stack.refused("DATA_MOVED", project("empty", {}));
  });

  test("has its finished job left out of the count of running containers, but not a stopped server", async () => {
    const stack = newStack(host());
    const services = { app: service({ restart: "always" }), migrate: service({ command: ["true"] }) };
    await stack.applied({ services, manifest: { jobs: ["migrate"] } });
    const shown = async () => (await host().tugd(["status"], { env: stack.env })).stdout;
    expect(await shown()).toMatch(/ healthy .* 1\/1/);
    await host().docker(["stop", stack.container("app")]);
    expect(await shown()).toMatch(/ unhealthy .* 0\/1/);
  });
});
