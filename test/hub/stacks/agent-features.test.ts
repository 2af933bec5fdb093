import { expect, test } from "vitest";
import { FEATURES } from "../../../src/bundle/features.ts";
import { parseManifest } from "../../../src/bundle/manifest.ts";
import { addNode, bundleOf, publish, tryPublish } from "../fleet.ts";
import { onBothDatabases } from "../harness.ts";

const NEW = { host: { supports: Object.keys(FEATURES) } };
const RELEASED = { host: {} };
/** A released agent drops this variable, and opens the port to the world. */
const newBundle = () => bundleOf("1", { ".env": "COMPOSE_PORT_HTTP=127.0.0.1:8081\n" });

onBothDatabases("an agent that would misread a bundle", (open) => {
  test("is named by the publish, which changes nothing until it is upgraded", async () => {
    const hub = await open();
    const [old, fresh] = [await addNode(hub, "old"), await addNode(hub, "fresh")];
    await Promise.all([old.checkin(RELEASED), fresh.checkin(NEW)]);
    const bundle = await newBundle();
    expect(await tryPublish(hub, bundle)).toMatchObject({
      status: 409,
      body: { code: "AGENT_TOO_OLD", detail: expect.stringMatching(/^The agent on old would .*COMPOSE_/) },
    });
    expect((await fresh.checkin(NEW)).stacks).toEqual([]);
    await old.checkin(NEW);
    expect((await publish(hub, bundle)).nodes).toHaveLength(2);
  });

  test("cannot fetch it after joining later, and still gets bundles that use nothing new", async () => {
    const hub = await open();
    const [bundle, plain] = [await newBundle(), await bundleOf("2")];
    await publish(hub, bundle);
    const late = await addNode(hub, "late");
    await late.checkin(RELEASED);
    expect(await late.call("GET", `/v1/agent/bundles/${bundle.sha}`)).toMatchObject({
      status: 409,
      body: { detail: expect.stringContaining("The agent on late") },
    });
    await publish(hub, plain);
    expect((await late.call("GET", `/v1/agent/bundles/${plain.sha}`)).status).toBe(200);
  });
});

test("an agent refuses a bundle that needs what it does not know, from whichever server", () => {
  const manifest = { format: 2, renderer: "compose", stack: "shop", requires: ["modes", "teleport"] };
  expect(() => parseManifest(Buffer.from(JSON.stringify(manifest)))).toThrow('needs "teleport", which this tugd');
});
