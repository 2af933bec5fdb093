import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import { packAgent } from "../../../src/hub/install/module.ts";
import { decodeJoin, encodeJoin } from "../../../src/protocol/join.ts";
import { must } from "../../lab/index.ts";
import { onBothDatabases, type TestHub } from "../harness.ts";

const addNode = (hub: TestHub, node_id = "web-1") => hub.ok("POST", "/v1/envs/default/nodes", { node_id });
const fetchKit = (hub: TestHub, token?: string | null, node = "web-1") =>
  hub.call("GET", `/v1/backends/${node}/agent/install`, undefined, { token });
const valueIn = (kit: string, name: string) => new RegExp(`^${name}='(.*)'$`, "m").exec(kit)?.[1];

onBothDatabases("the install kit's routes", (open) => {
  test("a join string fetches the kit as often as it takes, and gains no new credential", async () => {
    const hub = await open();
    const { join } = await addNode(hub);

    for (const kit of [await fetchKit(hub, join), await fetchKit(hub, join)]) {
      expect(valueIn(kit.body, "join")).toBe(join);
      expect(kit.headers["cache-control"]).toBe("no-store");
    }
  });

  test("an admin's fetch carries a fresh grant, which supersedes the last one", async () => {
    const hub = await open();
    const { join } = await addNode(hub);

    const fresh = valueIn((await fetchKit(hub)).body, "join");

    expect((await fetchKit(hub, fresh)).status).toBe(200);
    expect((await fetchKit(hub, join)).status).toBe(401);
  });

  test("refuses no bearer, an expired grant, and another node's", async () => {
    const hub = await open();
    const { join } = await addNode(hub);
    const other = decodeJoin((await addNode(hub, "web-2")).join);

    expect((await fetchKit(hub, null)).status).toBe(401);
    expect((await fetchKit(hub, join, "web-2")).status).toBe(403);
    expect((await fetchKit(hub, encodeJoin({ ...other, node_id: "web-1" }))).status).toBe(403);
    hub.advance(2 * 3_600_000);
    expect((await fetchKit(hub, join)).status).toBe(401);
  });

  test("does not let a revoked node back in, nor make an unknown one", async () => {
    const hub = await open();
    const { join } = await addNode(hub);
    await hub.ok("POST", "/v1/nodes/web-1/revoke");

    expect((await fetchKit(hub, join)).status).toBe(401);
    expect((await fetchKit(hub)).status).toBe(409);
    expect((await fetchKit(hub, undefined, "web-9")).status).toBe(404);
  });

  test("the agent that it serves has the digest that the kit names", async () => {
    const hub = await open();
    const kit = await fetchKit(hub, (await addNode(hub)).join);

    const { bytes } = await hub.call("GET", "/v1/agent/package", undefined, { token: null });

    expect(createHash("sha256").update(bytes).digest("hex")).toBe(valueIn(kit.body, "agent_sha256"));
  });

  test("the line is one line, fits a terminal's input buffer, and is accepted by `tugd enroll`", async () => {
    const caPem = `-----BEGIN CERTIFICATE-----\r\n${`${"A".repeat(64)}\r\n`.repeat(10)}-----END CERTIFICATE-----\r\n`;
    const { join, install } = await addNode(await open({ caPem }));

    expect(install).toMatch(/^[ -~]{1,4000}$/);
    expect(decodeJoin(install)).toEqual(decodeJoin(join));
  });
});

test("the agent's package holds the node's files only, and is the same each time", async () => {
  const { archive, sha256 } = await packAgent();
  const listing = await must(["tar", "-tz"], { input: archive });

  expect(listing.split("\n")).toEqual(expect.arrayContaining(["dist/tugd.cjs", "systemd/tugd-agent.service"]));
  expect(listing).not.toMatch(/hub|sqlite/);
  expect((await packAgent()).sha256).toBe(sha256);
});
