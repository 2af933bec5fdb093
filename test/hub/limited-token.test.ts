import { expect, test } from "vitest";
import { FEATURES } from "../../src/bundle/features.ts";
import { addNode, bundleOf, publish, stackPath, tryPublish } from "./fleet.ts";
import { onBothDatabases } from "./harness.ts";

const SECRETS = "/v1/envs/default/secrets";
const CURRENT = { host: { supports: Object.keys(FEATURES) } };

const naming = (path: string, key = "value", version = "1") =>
  bundleOf(version, { "tugd.yaml": `vars: [TAG]\nsecrets: {DB: {path: "${path}", key: ${key}}}` });

onBothDatabases("a token that is limited to a stack", (open) => {
  async function setUp() {
    const hub = await open();
    const { token } = await hub.ok("POST", "/v1/tokens", { name: "ci", role: "deployer", stacks: ["shop"] });
    for (const key of ["value", "host"]) await hub.ok("PUT", SECRETS, { path: "billing/db", key, value: "theirs" });
    await hub.ok("PUT", SECRETS, { path: "shop/db", value: "ours" });
    return { hub, ci: { token } };
  }

  test("names no secret outside its stack's folder, but for those that a wider token published", async () => {
    const { hub, ci } = await setUp();
    // Whether the secret exists makes no difference, and an upload alone gives nothing.
    for (const path of ["billing/db", "billing/none", "shop", "shop-eu/db", "shop/../billing/db", "billing/db"]) {
      expect((await tryPublish(hub, await naming(path), {}, ci)).body.code, path).toBe("FORBIDDEN");
    }
    await publish(hub, await naming("shop/db"), {}, ci);

    await publish(hub, await naming("billing/db", "host"));
    await publish(hub, await naming("billing/db", "host", "2"), {}, ci);
    expect((await tryPublish(hub, await naming("billing/db"), {}, ci)).body.detail).toContain("billing/db (key value)");
  });

  test("changes and lists only the secrets in its stack's folder", async () => {
    const { hub, ci } = await setUp();
    await publish(hub, await bundleOf("1", { "tugd.yaml": "secrets: {A: {path: shop/db}}" }, { stack: "billing" }));
    const both = ["shop/new", "billing/db"].map((path) => ({ path, value: "x" }));
    expect((await hub.call("POST", `${SECRETS}/import`, { values: both }, ci)).status).toBe(403);
    expect((await hub.call("PUT", SECRETS, both[1], ci)).status).toBe(403);
    expect((await hub.call("POST", `${SECRETS}/rollback`, { path: "billing/db" }, ci)).status).toBe(403);
    expect((await hub.call("DELETE", `${SECRETS}?path=billing/db`, undefined, ci)).status).toBe(403);

    await hub.ok("PUT", SECRETS, { path: "shop/db", value: "rotated" }, ci);
    expect((await hub.ok("GET", SECRETS, undefined, ci)).secrets).toMatchObject([
      { path: "shop/db", version: 2, used_by: [] },
    ]);
  });

  test("sees only the nodes that have its stack", async () => {
    const { hub, ci } = await setUp();
    for (const name of ["shop-1", "billing-1"]) await (await addNode(hub, name)).checkin();
    await publish(hub, await bundleOf("1"), { nodes: ["shop-1"] });
    await hub.ok("POST", "/v1/envs/default/vars", { node_id: "billing-1", values: { A: "1" } });
    const lists = ["/v1/nodes", "/v1/fleet", "/v1/fleet/grid", "/metrics", "/v1/events", "/v1/envs/default/vars"];
    for (const path of lists)
      expect(`${(await hub.call("GET", path, undefined, ci)).bytes}`).not.toContain("billing-1");
    expect((await hub.ok("GET", "/v1/nodes", undefined, ci)).nodes).toMatchObject([{ node_id: "shop-1" }]);
    expect((await hub.ok("GET", "/v1/envs", undefined, ci)).envs).toMatchObject([{ nodes: 1 }]);
    expect((await hub.call("GET", "/v1/nodes/billing-1", undefined, ci)).status).toBe(403);
  });

  test("keeps its var limited on a node that still gets that value, until a wider token's value is there", async () => {
    const { hub, ci } = await setUp();
    const setTag = (TAG: string, more = {}, as = {}) =>
      hub.ok("POST", "/v1/envs/default/vars", { stack: "shop", values: { TAG }, ...more }, as);
    const told = async (node) => (await node.checkin(CURRENT)).stacks[0];
    const canary = await addNode(hub, "a");
    await publish(hub, await naming("shop/db"));
    await told(canary);
    await setTag("theirs", {}, ci);
    const { stacks } = await setTag("ours", { waves: { sizes: "1" } });
    const late = await addNode(hub, "late");
    expect(await told(late)).toMatchObject({ vars: { TAG: "theirs" }, limits: { values: ["TAG"] } });
    expect((await told(canary)).limits).toBeUndefined();

    await hub.ok("POST", `/v1/rollouts/${stacks[0].rollout_id}/abort`);
    expect(await told(canary)).toMatchObject({ vars: { TAG: "theirs" }, limits: { values: ["TAG"] } });
    await setTag("theirs");
    expect((await told(late)).limits).toBeUndefined();
  });

  test("gives no bundle, var or secret to an agent that would ignore the limit", async () => {
    const { hub, ci } = await setUp();
    const old = await addNode(hub, "old");
    await publish(hub, await naming("shop/db"));
    await old.tick();
    const refusals = [
      await tryPublish(hub, await bundleOf("2"), {}, ci),
      await hub.call("POST", "/v1/envs/default/vars", { stack: "shop", values: { TAG: "2" } }, ci),
      await hub.call("PUT", SECRETS, { path: "shop/db", value: "rotated" }, ci),
    ];
    for (const { body } of refusals)
      expect(body).toMatchObject({ code: "AGENT_TOO_OLD", detail: expect.stringContaining("on old") });
    await hub.ok("POST", `${stackPath()}/refresh`, {}, ci);
    expect(await old.directive()).toMatchObject({ action: "apply" });

    await old.checkin(CURRENT);
    await publish(hub, await bundleOf("2"), {}, ci);
    const late = await addNode(hub, "late");
    expect([await late.directive(), await late.directive()]).toEqual([undefined, undefined]);
    const { events } = await hub.ok("GET", "/v1/events?node=late");
    expect(events.filter(({ kind }) => kind === "stack.withheld")).toHaveLength(1);
    expect((await late.checkin(CURRENT)).stacks).toMatchObject([{ action: "apply", limits: { bundle: true } }]);
  });
});
