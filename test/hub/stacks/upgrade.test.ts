import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { sha256 } from "../../../src/core/canonical-json.ts";
import { checkIn } from "../../../src/hub/checkin/checkin.ts";
import { migrations } from "../../../src/hub/store/schema.ts";
import { openStore } from "../../../src/hub/store/store.ts";
import { systemClock } from "../../../src/platform/clock.ts";
import { silentLog } from "../../../src/platform/log.ts";
import { checkinSchema } from "../../../src/protocol/checkin.ts";
import { describeWith, tempDir, workersPostgres } from "../../lab/index.ts";
import { addNode, stackPath } from "../fleet.ts";
import { openTestHub } from "../harness.ts";

const [OLD, NEW] = ["a", "b"].map((digit) => digit.repeat(64));
const env_id = "default";
const NODES = ["a", "b", "c"];

/** A node's order, as hubs stored it before they had specs. */
const order = (stack: string, node_id: string, sha: string | null, generation: number, more = {}) => ({
  ...{ env_id, stack, node_id, sha, generation, action: sha ? "apply" : "down", vars: "{}", assigned_at: 0 },
  ...{ allow_rollback: 0, purge_volumes: 0, retained: 0, release_id: null, ...more },
});
const shaOf = (stack: string, sha: string) => sha256(stack + sha);
const ORDERS = [
  order("shop", "a", shaOf("shop", NEW), 4, { vars: '{"SITE":"own"}' }),
  order("shop", "b", shaOf("shop", OLD), 2, { vars: '{"SITE":"no longer stored"}' }),
  order("shop", "c", null, 3),
  order("waves", "a", shaOf("waves", NEW), 4),
  order("waves", "b", shaOf("waves", OLD), 1),
  order("lockstep", "a", shaOf("lockstep", NEW), 4),
  order("db", "a", shaOf("db", OLD), 1),
  order("db", "b", shaOf("db", OLD), 4),
  order("gone", "b", null, 4),
];
const STACKS = [...new Set(ORDERS.map(({ stack }) => stack))];
const rollout = (kind: string, phase: string) => ({
  ...{ id: `ro-${kind}`, env_id, stack: kind, kind, sha: shaOf(kind, NEW), generation: 4, actor: "admin", phase },
  ...{ settings: '{"allow_rollback":false,"later_labels":{}}', stage: "install", step: 1, detail: "" },
  ...{ head_sequence: 0, head_digest: "", created_at: 0, paused_at: 1 },
});
const member = (kind: string, node_id: string, more = {}) => ({
  ...{ rollout_id: `ro-${kind}`, node_id, wave: 1, witness: 0, heard_sequence: 0, earlier: null },
  ...{ sha: shaOf(kind, NEW), generation: 4, prior_sha: shaOf(kind, OLD), ...more },
});
const deployment = { mode: "single", state: "stateless", instances: [{ node: "a", endpoints: {} }] };
const ledger = JSON.stringify({
  plan: { revision: 1, nodes: { a: null, b: null }, deployments: { db: deployment } },
  moves: [{ service: "db", from: "a", to: "b", phase: "pulling", note: "", deployment }],
  ...{ reservations: [], granted: 0, fences: [], revivable: [], stranded: [] },
});
const manifest = (stack: string) =>
  JSON.stringify({ stack, vars: stack === "shop" ? ["SITE"] : [], entries: [], allow_privileged: false });

const ROWS = {
  nodes: NODES.map((node_id) => ({ node_id, env_id, labels: "{}", created_at: 0 })),
  stacks: STACKS.map((stack) => ({ env_id, stack, generation: 4, frozen: 0 })),
  bundles: STACKS.flatMap((stack) =>
    [OLD, NEW].map((sha) => ({
      ...{ env_id, stack, sha: shaOf(stack, sha), manifest: manifest(stack) },
      ...{ signed: 0, archive_id: stack + sha, size_bytes: 0, uploaded_at: Date.now() },
    })),
  ),
  published: STACKS.flatMap((stack) =>
    [OLD, NEW].map((sha) => ({ env_id, stack, sha: shaOf(stack, sha), limited: 0, shared: "[]" })),
  ),
  vars: ["", "a"].map((node_id) => ({ env_id, stack: "", node_id, name: "SITE", value: node_id ? "own" : "common" })),
  targets: [{ env_id, stack: "shop", labels: "{}", sha: shaOf("shop", OLD), generation: 1, allow_rollback: 0 }],
  assignments: ORDERS,
  applied_releases: [
    { env_id, stack: "shop", node_id: "a", sha: shaOf("shop", OLD), position: 1, withdrawn: 0 },
    { env_id, stack: "gone", node_id: "b", sha: shaOf("gone", OLD), position: 1, withdrawn: 0 },
  ],
  rollouts: [rollout("waves", "running"), rollout("lockstep", "committed")],
  rollout_members: [
    member("waves", "a"),
    member("waves", "b", { wave: 2, sha: null, generation: null, prior_sha: null }),
    member("lockstep", "a", { wave: 0, earlier: JSON.stringify(order("lockstep", "a", shaOf("lockstep", OLD), 1)) }),
  ],
  placement_ledgers: [{ env_id, ledger, digest: sha256(ledger), moving: 0 }],
};

function upgrades(database: () => Promise<string | undefined>) {
  test("each node keeps its generation, bundle and vars, and open rollouts and moves go on", async () => {
    const [dataDir, databaseUrl] = [tempDir(), await database()];
    const all = Object.entries(migrations);
    const version = Object.fromEntries(all.slice(0, Object.keys(migrations).indexOf("status-1")));
    const earlier = await openStore(databaseUrl ?? join(dataDir, "hub.db"), systemClock, silentLog, { version });
    for (const [table, rows] of Object.entries(ROWS)) await earlier.db.insertInto(table).values(rows).execute();
    await earlier.close();
    const hub = await openTestHub({ dataDir, databaseUrl });
    onTestFinished(hub.close);

    async function told() {
      const specs = {};
      for (const node_id of NODES) {
        const facts = {
          env_id,
          node_id,
          boot_id: "1",
          agent_version: "1",
          host: { supports: ["specs"] },
          prefetches: true,
        };
        const reply = await checkIn(
          hub.hub,
          { kind: "node", nodeId: node_id, envId: env_id },
          checkinSchema.parse(facts),
          {},
        );
        for (const { stack, generation, revision, holds } of reply.specs) {
          const held = holds.map(({ kind }) => kind).join();
          specs[`${stack} ${node_id}`] = { generation, sha: revision.sha ?? null, vars: revision.vars ?? {}, held };
        }
      }
      return specs;
    }
    const holds = { "lockstep a": "lockstep", "db b": "placement" };
    const before = Object.fromEntries(
      ORDERS.map(({ stack, node_id, generation, sha, vars }) => {
        const key = `${stack} ${node_id}`;
        return [key, { generation, sha, vars: JSON.parse(vars), held: holds[key] ?? "" }];
      }),
    );
    expect(await told()).toEqual(before);
    // A freeze derives every node's spec anew.
    for (const stack of STACKS)
      for (const verb of ["freeze", "unfreeze"]) await hub.ok("POST", `${stackPath(stack)}/${verb}`);
    expect(await told()).toEqual(before);

    for (const kind of ["waves", "lockstep"]) await hub.ok("POST", `/v1/rollouts/ro-${kind}/abort`);
    await hub.ok("POST", `${stackPath()}/rollback`, { nodes: ["a"] });
    await hub.ok("POST", `${stackPath("gone")}/up`, {});
    await hub.ok("DELETE", "/deployments/moves/db");
    const { "db b": _, ...staying } = before;
    expect(await told()).toEqual({
      ...staying,
      "shop a": { generation: 5, sha: shaOf("shop", OLD), vars: { SITE: "own" }, held: "" },
      "waves a": { generation: 5, sha: shaOf("waves", OLD), vars: {}, held: "" },
      "lockstep a": { generation: 1, sha: shaOf("lockstep", OLD), vars: {}, held: "" },
      "gone b": { generation: 5, sha: shaOf("gone", OLD), vars: {}, held: "" },
    });
    expect((await (await addNode(hub, "late")).checkin()).stacks).toMatchObject([
      { name: "shop", desired_sha: shaOf("shop", OLD), vars: { SITE: "common" } },
    ]);
  });
}

describe("a hub that stored no specs is upgraded, on SQLite", () => upgrades(async () => undefined));

describeWith(["postgres"], "a hub that stored no specs is upgraded, on PostgreSQL", () => {
  upgrades(async () => (await workersPostgres()).createDatabase());
});
