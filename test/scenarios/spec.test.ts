import { expect } from "vitest";
import { type Story, scenario, script, server } from "../sim/scenario/index.ts";

const shop = (version: string, stack = "shop") => ({
  services: { web: server(`${version} \${SITE}`) },
  manifest: { stack, vars: ["SITE"] },
  files: { ".env": "SITE=none\n" },
});
const reached = ({ nodes }) => nodes.map(({ node_id }) => node_id);
const listed = async ({ hub }: Story) => (await hub.call("GET", "vars")).vars;
const generations = async ({ hub }: Story) => (await hub.call("GET", "stacks/shop/history")).changes.length;
const BAKING = { sizes: "1,100%", bake_s: 3600 };

/** What each node runs after a tick. */
async function ticked(...nodes: Story["node"][]) {
  for (const node of nodes) await node.tick();
  return nodes.map((node) => node.running().web);
}

scenario("a command that selects nothing changes nothing, aborts no rollout, and says so", async (story) => {
  const { hub, node } = story;
  await hub.publish(shop("1"));
  await node.tick();
  const { rollout_id } = await hub.publish(shop("2"), { waves: BAKING });
  const before = await generations(story);
  const typo = { labels: { role: "typo" } };

  for (const verb of ["down", "up"]) {
    const reply = await hub.order(verb, typo);
    expect(reply).toMatchObject({
      generation: null,
      nodes: [],
      warnings: expect.arrayContaining(["Nothing was changed."]),
    });
  }
  for (const verb of ["rollback", "refresh"])
    await expect(hub.order(verb, typo)).rejects.toThrow("Nothing was changed.");

  expect([await generations(story), (await hub.call("GET", `/v1/rollouts/${rollout_id}`)).state]).toEqual([
    before,
    "running",
  ]);
});

scenario("`up` with a label that selects nothing changes nothing, also while the stack is down", async ({ hub }) => {
  await hub.publish(shop("1"));
  await hub.order("down");

  const { warnings } = await hub.order("up", { labels: { role: "typo" } });

  expect(warnings).toContain("Nothing was changed.");
});

scenario("a rollback after `var set` undoes the var, and the next one the code", async (story) => {
  const { hub, node } = story;
  await hub.setVars({ SITE: "old" });
  for (const version of ["1", "2"]) await hub.publish(shop(version)).then(() => node.tick());
  await hub.setVars({ SITE: "new" });
  expect(await ticked(node)).toEqual(["2 new"]);

  await hub.order("rollback");
  expect([await ticked(node), await listed(story)]).toEqual([
    ["2 old"],
    [{ name: "SITE", value: "old", stack: null, node_id: null }],
  ]);

  await hub.order("rollback");
  expect(await ticked(node)).toEqual(["1 old"]);
  await hub.publish(shop("3"));
  expect(await ticked(node, await story.addNode("late"))).toEqual(["3 old", "3 old"]);
});

scenario("undoing a var for one stack leaves it to another, until it is set again", async (story) => {
  const { hub, node } = story;
  await hub.publish(shop("1"));
  await hub.publish(shop("1", "blog"));
  await node.tick();
  await hub.setVars({ SITE: "new" });
  await node.tick();

  await hub.order("rollback");
  expect([await ticked(node), (await hub.view("a", "blog")).generation]).toEqual([["1 none"], 2]);
  expect(await listed(story)).toMatchObject([
    { stack: null, value: "new" },
    { stack: "shop", rolled_back: true, unset: true },
  ]);
  await hub.publish(shop("2"));
  expect(await ticked(node)).toEqual(["2 none"]);

  await hub.setVars({ SITE: "newer" });
  expect([await ticked(node), await listed(story)]).toMatchObject([["2 newer"], [{ value: "newer" }]]);
});

scenario("a var goes out in waves, and an abort takes it back on the nodes and in the list", async (story) => {
  const { hub, node } = story;
  const other = await story.addNode("b");
  await hub.setVars({ SITE: "old" });
  await hub.publish(shop("1"));
  await ticked(node, other);

  const [{ rollout_id }] = (await hub.setVars({ SITE: "new" }, { waves: BAKING })).stacks;
  expect(await ticked(node, other)).toEqual(["1 new", "1 old"]);
  await hub.call("POST", `/v1/rollouts/${rollout_id}/abort`, {});

  expect([await ticked(node, other), await listed(story)]).toMatchObject([["1 old", "1 old"], [{ value: "old" }]]);
});

scenario("a node that gets the stack after a rollback has the value that was set for it meanwhile", async (story) => {
  const { hub, node } = story;
  const other = await story.addNode("b");
  const front = { labels: { role: "front" } };
  const label = (name: string) => hub.call("POST", `/v1/nodes/${name}/labels`, { set: front.labels, unset: [] });
  await label("a");
  await hub.publish(shop("1"), front).then(() => node.tick());
  await hub.publish(shop("2")).then(() => node.tick());
  await hub.setVars({ SITE: "own" }, { node_id: "b" });

  await hub.order("rollback");
  await label("b");

  expect(await ticked(node, other)).toEqual(["1 none", "1 own"]);
});

scenario("a var that was set during a rollout is still there after its abort", async (story) => {
  const { hub, node } = story;
  await hub.publish(shop("1"));
  await node.tick();
  const { rollout_id } = await hub.publish(shop("2"), { waves: BAKING });
  await node.tick();
  await hub.setVars({ SITE: "new" });
  expect(await ticked(node)).toEqual(["2 new"]);

  await hub.call("POST", `/v1/rollouts/${rollout_id}/abort`, {});

  expect([await ticked(node), await listed(story)]).toMatchObject([["1 new"], [{ value: "new" }]]);
});

scenario("a node that is sent back to a release which the hub never heard of has the vars of today", async (story) => {
  const { hub, node, network, when } = story;
  await hub.publish(shop("1"));
  when(/a shop: Starting/, () => network.cuts.add("a>hub1"));
  await node.tick();
  await hub.setVars({ SITE: "new" });
  const { rollout_id } = await hub.publish(shop("2"), { waves: BAKING });
  await story.wait("10s");

  await hub.call("POST", `/v1/rollouts/${rollout_id}/abort`, {});
  network.cuts.clear();

  expect([await ticked(node), await listed(story)]).toMatchObject([["1 new"], [{ value: "new" }]]);
});

scenario("a dry run of `var set` or `refresh` names the nodes and changes nothing", async (story) => {
  const { hub, node } = story;
  await hub.publish(shop("1"));
  await node.tick();

  expect((await hub.setVars({ SITE: "new" }, { dry_run: true, waves: BAKING })).stacks.map(reached)).toEqual([["a"]]);
  expect(reached(await hub.order("refresh", { dry_run: true }))).toEqual(["a"]);

  expect([await listed(story), await generations(story), (await hub.call("GET", "/v1/rollouts")).rollouts]).toEqual([
    [],
    1,
    [],
  ]);
});

scenario(
  "a publish with no selector goes where the stack is, and names the nodes that it leaves out",
  async (story) => {
    const { hub, node } = story;
    const other = await story.addNode("b");
    await hub.publish(shop("1"), { nodes: ["a"] });

    const plain = await hub.publish(shop("2"));
    expect([reached(plain), plain.warnings]).toEqual([["a"], [expect.stringMatching(/Left out.*: b\. --all-nodes/)]]);
    expect(await ticked(node, other)).toEqual(["2 none", undefined]);

    await hub.order("down");
    expect(reached(await hub.publish(shop("3")))).toEqual(["a"]);
    expect(reached(await hub.publish(shop("4"), { all_nodes: true }))).toEqual(["a", "b"]);
    await hub.publish(shop("5"), { nodes: ["b"] });
    expect(reached(await hub.publish(shop("6")))).toEqual(["a", "b"]);
    await hub.order("down", { nodes: ["a"] });
    await hub.order("down");
    expect(reached(await hub.publish(shop("7")))).toEqual(["b"]);
  },
);

scenario("a publish with no selector keeps the stack's replicas", async ({ hub, addNode }) => {
  await addNode("b");
  await addNode("c");
  await hub.publish(shop("1"), { replicas: 2 });

  expect(reached(await hub.publish(shop("2")))).toEqual(["a", "b"]);
  await hub.order("down", { nodes: ["a"] });
  expect(reached(await hub.publish(shop("3")))).toEqual(["b", "c"]);
});

scenario("a first publish whose rollout was aborted still says where the stack belongs", async ({ hub, addNode }) => {
  await addNode("b", { labels: { role: "web" } });
  const { rollout_id } = await hub.publish(shop("1"), { labels: { role: "web" }, waves: BAKING });
  await hub.call("POST", `/v1/rollouts/${rollout_id}/abort`, {});

  expect(reached(await hub.publish(shop("2")))).toEqual(["b"]);
});

scenario("`down --label` holds for later nodes and later publishes, until `up`", async ({ hub, node, addNode }) => {
  const edge = { labels: { role: "edge" } };
  const first = await addNode("b", edge);
  await hub.publish(shop("1"));
  await ticked(node, first);

  await hub.order("down", edge);
  const later = await addNode("c", edge);
  await hub.publish(shop("2"));
  expect(await ticked(node, first, later)).toEqual(["2 none", undefined, undefined]);

  expect(reached(await hub.order("up", edge))).toEqual(["b", "c"]);
  expect(await ticked(first, later, await addNode("d", edge))).toEqual(["2 none", "2 none", "2 none"]);
});

scenario("`up` brings back what ran before the `down`, where it ran", async ({ hub, node, addNode }) => {
  const [canary, spare] = [await addNode("b"), await addNode("c")];
  await hub.publish(shop("1"));
  await hub.publish(shop("2"), { nodes: ["b"] });
  await ticked(node, canary, spare);
  await hub.publish({ services: { web: script("exit 7") } }, { nodes: ["a"] });
  await node.tick();
  await hub.order("down", { nodes: ["c"] });
  await hub.order("down");
  expect(await ticked(node, canary, spare)).toEqual([undefined, undefined, undefined]);

  expect((await hub.order("up")).warnings).toEqual([expect.stringContaining("Still down: c.")]);
  expect(await ticked(node, canary, spare)).toEqual(["1 none", "2 none", undefined]);

  await hub.order("up", { nodes: ["c"] });
  expect(await ticked(spare)).toEqual(["1 none"]);
  expect(reached(await hub.publish(shop("3")))).toEqual(["a", "b", "c"]);
});

scenario("a node that loses a label keeps the stack, and gets its next publish", async ({ hub, addNode }) => {
  const web = await addNode("b", { labels: { role: "web" } });
  await hub.publish(shop("1"), { labels: { role: "web" } });
  await hub.call("POST", "/v1/nodes/b/labels", { unset: ["role"] });

  expect((await hub.view("b")).generation).toBe(1);
  await hub.publish(shop("2"));
  expect(await ticked(web)).toEqual(["2 none"]);
});

scenario(
  "after a failed publish, `refresh` gives the running release its rotated secret",
  async ({ hub, node }) => {
    await hub.setSecret("db", "first-value");
    await hub.publish({ services: { web: server("${DB}") }, manifest: { secrets: { DB: { path: "db" } } } });
    await node.tick();
    await hub.publish({ services: { web: script("exit 7") } });
    await node.tick();
    await hub.setSecret("db", "second-value");

    await hub.order("refresh");
    await node.tick();

    expect(await ticked(node)).toEqual(["second-value"]);
  },
  { production: true },
);
