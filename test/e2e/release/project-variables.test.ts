import { expect, test } from "vitest";
import { onHost, startHub, writeFiles } from "../../lab/index.ts";
import { newStack, service } from "./fixture.ts";

onHost("a project's own variables", (host) => {
  test("they choose its name, profiles and ports, but never rename a stack that exists on the host", async () => {
    const stack = newStack(host());
    const services = {
      db: service({ environment: ["DOCKER_HOST"], labels: { port: "${COMPOSE_PORT_HTTP:-9000}" } }),
      backup: service({ profiles: ["backup"] }),
    };
    await stack.applied({ services });
    const env = "COMPOSE_PROJECT_NAME=shop\nCOMPOSE_PROFILES=backup\nCOMPOSE_PORT_HTTP=81\nDOCKER_HOST=unix:///nowhere";
    const files = { ".env": env };
    expect((await stack.refused("MANIFEST_INVALID", { services, files })).detail).toContain(`\`stack: ${stack.name}\``);

    await stack.applied({ services, files, manifest: { stack: stack.name } });
    expect(Object.keys(await stack.ids()).sort()).toEqual(["backup", "db"]);
    expect((await stack.inspect("db")).Config).toMatchObject({
      Labels: { port: "81" },
      Env: expect.arrayContaining(["DOCKER_HOST=unix:///nowhere"]),
    });
    expect(await newStack(host()).applied({ services, files })).toMatchObject({ stack: "shop" });
  });

  test("a publish does not rename a stack either, and names the vars that have no value", async () => {
    const [hub, stack] = [await startHub(), newStack(host())];
    await hub.enrol({ tugd: (args, options) => host().tugd(args, { ...options, env: stack.env }) }, "web-1");
    const publish = (...flags: string[]) => hub.tugd(["publish", stack.dir, "--env", "default", "--json", ...flags]);
    stack.write({ services: { app: service() }, manifest: { vars: ["SITE", "ZONE"] }, files: { ".env": "SITE=dev" } });
    await hub.ok(["var", "set", "ZONE=a", "--env", "default", "--node", "web-1"]);
    const unset = [expect.stringMatching(/^SITE has no value in default, so it is "dev" from .env/)];
    expect((await publish("--dry-run")).json().notes.filter((note) => /no value/.test(note))).toEqual(unset);
    expect((await publish()).json().warnings).toEqual(unset);

    writeFiles(stack.dir, { ".env": "COMPOSE_PROJECT_NAME=shop" });
    expect((await publish()).json()).toMatchObject({
      code: "MANIFEST_INVALID",
      detail: expect.stringContaining(`\`stack: ${stack.name}\``),
    });
    expect((await publish("--stack", "shop")).json()).toMatchObject({ ok: true, stack: "shop" });
    await hub.stop();
  });
});
