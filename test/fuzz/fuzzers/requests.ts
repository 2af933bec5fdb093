import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { flushCounters } from "../../../src/hub/metrics/counters.ts";
import { flushPresence } from "../../../src/hub/nodes/presence.ts";
import { driveRollouts } from "../../../src/hub/rollouts/drive.ts";
import { prune } from "../../../src/hub/stacks/prune.ts";
import { claimOf, inviteTo } from "../../hub/install/invited.ts";
import type { Fuzzer } from "../fuzzer.ts";
import { damaged, expand, listOf, lists, MIB, objects, type Text, word } from "../texts.ts";
import { type FuzzedHub, furnish, openFuzzedHub, STACKS } from "./hub-scene.ts";

/** What node `a` sends. A `<name>` in it stands for a value that only the hub of the day knows. */
export type Requests = readonly { readonly path: string; readonly body: Text }[];

const runtime_id = "0b0e2c1e-6c0a-4c53-9a39-1d4e0b0f7a11";
const container = {
  name: "web-1",
  service: "web",
  image: "busybox",
  state: "running",
  health: "healthy",
  exit_code: 0,
};
const status = (name: string) => ({
  ...{
    name,
    applied_sha: `<${name}>`,
    containers: [container],
    generation: 1,
    release_id: "r",
    previous_sha: "<blog>",
  },
  ...{ paused: false, released: false, secrets_pending: ["A"], waiting: "PULL: slow", stopped: ["web-1"] },
  ...{ data: [{ service: "web", target: "/data", missing: false }], edited: ["app.ini"] },
  steadiness: { steady_ms: 1, crash_loop: { detail: "web", ago_ms: 1 } },
});
const host = { hostname: "a", os: "linux", site: "x", interval_s: 30, free_bytes: 1, supports: ["x"] };
const facts = (name: string) => ({
  running: { sha: `<${name}>`, generation: 1, release_id: "r", health: "unhealthy", code: "CRASH_LOOP", starts: "s" },
  attempt: { sha: `<${name}>`, generation: 1, state: "failed", step: "health", code: "UNHEALTHY", detail: "why" },
});
const receipt = {
  ...{ operation: "<lockstep>", round: 1, node: "a", boot_id: "boot", runtime_id, sha: "<wiki>" },
  ...{ plan_revision: 0, protocol_version: 5 },
};
const who = { env_id: "default", node_id: "a" };
const report = (stack: string, result: string) => ({
  ...{ stack, sha: `<${stack}>`, result, detail: "why", containers: [container], log_tail: "log", code: "UNHEALTHY" },
  ...{ generation: 1, running_sha: `<${stack}>`, release_id: "r", work: "deploy", duration_ms: 1, ...who },
  ...{ loss: { id: "l", detail: "gone" }, notes: ["a note"], cause: "why", number: 1, age_ms: 1 },
});
const digest = `sha256:${"a".repeat(64)}`;
const state = { protocol: 1, node: "a", coordinator_url: "https://hub.invalid", running: false, busy: false };

/** Sound bodies, by route. */
const SOUND: Record<string, object[]> = {
  "/v1/agent/checkin": ["shop", "blog", "wiki", "own"].flatMap((stack) => {
    const checkin = { ...who, boot_id: "boot", agent_version: "1", prefetches: true, wait_s: 1, cursor: "c" };
    const withSpecs = { host: { ...host, supports: ["specs"] }, stacks: [{ ...status(stack), ...facts(stack) }] };
    return [
      { ...checkin, host, stacks: [status(stack)] },
      { ...checkin, ...withSpecs, observed_at: 1 },
    ];
  }),
  "/v1/agent/report": [
    report("shop", "applied"),
    report("blog", "failed"),
    report("wiki", "failed"),
    report("own", "down"),
  ],
  "/v1/agent/lease": [{ reason: "apply" }],
  "/v1/agent/stacks/:stack/pins": [{ generation: 1, found: { "busybox:1": { digest } } }],
  "/v1/agent/stacks/:stack/tags": [
    { asked: 1, tags: { "busybox:1": { digest }, "nginx:1": { reason: "why", away: true } }, retry_after_s: 1 },
  ],
  "/v1/agent/challenge": [who],
  "/v1/agent/recover": [{ ...who, challenge: "<challenge>", signature: "c2lnbmF0dXJl" }],
  "/v1/agent/rollouts/:id/receipts": [receipt],
  "/v1/agent/rollouts/:id/confirmations": [receipt],
  "/v1/agent/rollouts/:id/losses": [{ runtime_id }],
  "/v1/auth/jwt-tenancy/login": [{ jwt: "<grant>", role: "<role>" }],
  "/v1/login": [{ code: "a-code" }],
  "/v1/invite/claim": [
    { secret: "<invite>", hostname: "web", machine: "0".repeat(64), fresh: { key: "<key>", signature: "<signature>" } },
  ],
  "/v1/sign-in/begin": [{ client: "cli", port: 8000 }],
  "/v1/sign-in/finish": [{ code: "tugd_in_no.1.a.b.c", secret: "a-secret" }],
  "/v1/auth/token/renew-self": [{ increment: "1h" }],
  "/deployments/activate": [{ service: "shop", node: "a", stop_revision: 1 }],
  "/deployments/pinned": [{ service: "shop", node: "a", revision: 1, granted: 0 }],
  "/deployments/poll": [{ answers: [{ nonce: "n", state: { ...state, containers: [] }, problem: "p" }], wait_s: 0 }],
};

const PLAIN_VIEWS = ["/v1/fleet", "/v1/fleet/grid", "/v1/events", "/v1/pending-nodes", "/metrics"];

const request = fc.oneof(
  ...Object.entries(SOUND).flatMap(([path, bodies]) =>
    bodies.map((body) => fc.record({ path: fc.constant(path), body: damaged(body) })),
  ),
);
export const someRequests: fc.Arbitrary<Requests> = fc.array(request, { minLength: 30, maxLength: 30 });

/** No request may fail unforeseen, or leave anything that spoils the hub for operators or for another node. */
export async function survives(fuzzed: FuzzedHub, dir: string, requests: Requests): Promise<void> {
  const { hub, call, ok, faults } = fuzzed;
  const routes = hub.routes;
  const forNodes = routes.filter(({ access, body }) => body && (access.node || access.placement || access.open));
  assert.deepEqual(
    forNodes.map(({ path }) => path.replace(/^\/envs\/:env/, "")).filter((path) => !SOUND[path]),
    [],
  );
  const { nodes, shas, rollouts } = await furnish(fuzzed, dir);
  await driveRollouts(hub);
  const { a, b } = nodes;
  const { challenge } = await ok("POST", "/v1/agent/challenge", who);
  const { secret: invite, fresh } = claimOf((await inviteTo(fuzzed)).secret);
  const { jwt: grant, role } = a.login;
  const values = { ...shas, lockstep: rollouts.wiki, challenge, grant, role, invite, ...fresh };

  for (const { path, body } of requests) {
    const text = expand(body).replace(/<(\w+)>/g, (whole, name) => values[name] ?? whole);
    const token = path.startsWith("/deployments") ? a.placementToken : a.token;
    const { status, json, bytes } = await call(
      "POST",
      path.replace(":id", rollouts.wiki).replace(":stack", "shop"),
      text,
      token,
    );
    a.token = json?.auth?.client_token ?? a.token;
    assert.deepEqual(faults, [], path);
    if (status < 300) continue;
    assert(status !== 500 && (json.code || json.errors), `${path} gave ${status}: ${bytes}`);
    assert(bytes.length < 2000, `${path} gave an error of ${bytes.length} bytes.`);
  }

  for (const chore of [flushPresence, flushCounters, driveRollouts, prune]) await chore(hub);
  const views = {
    ...Object.fromEntries(PLAIN_VIEWS.map((path) => [path, path])),
    "/v1/nodes/a": "/v1/nodes/:node",
    "/deployments": "/deployments",
    [`${STACKS}/shop/history`]: "/v1/envs/:env/stacks/:stack/history",
    [`/v1/rollouts/${rollouts.blog}`]: "/v1/rollouts/:id",
    [`/v1/rollouts/${rollouts.wiki}`]: "/v1/rollouts/:id",
  };
  for (const [url, pattern] of Object.entries(views)) {
    const view = await ok("GET", url);
    routes.find(({ method, path }) => method === "GET" && path === pattern).reply?.parse(view);
  }
  assert((await ok("GET", `/v1/rollouts/${rollouts.wiki}/audit`)).ok);
  await ok("POST", "/v1/agent/checkin", b.checkin, b.token);
  await ok("POST", `${STACKS}/shop/down`, {});
  await ok("POST", "/v1/nodes/a/revoke");
  assert.deepEqual(faults, []);
}

const checkinWith = (rest: Text): Requests => [
  {
    path: "/v1/agent/checkin",
    body: ['{"env_id":"default","node_id":"a","boot_id":"b","agent_version":"1",', ...rest, "}"],
  },
];

export const requests: Fuzzer<Requests> = {
  name: "any body on an agent's route is taken or refused by name, and the hub serves everyone afterwards",
  codes: [],
  runs: 10,
  inputs: someRequests,
  extremes: {
    "a host 100,000 deep": checkinWith(['"host":{"os":', ...objects(100_000), "}"]),
    "containers 400,000 deep": checkinWith(['"host":{},"containers":', ...lists(400_000)]),
    "300,000 empty stacks": checkinWith(['"host":{},"stacks":', ...listOf("{}", 300_000)]),
    "40,000 stacks": checkinWith(['"host":{},"stacks":', ...listOf('{"name":"s#{n}"}', 40_000)]),
    "a name of 900 kB": checkinWith(['"host":{"hostname":', ...word("a", 900_000), "}"]),
    "9 MiB": checkinWith(['"host":', ...word("a", 9 * MIB)]),
    "reports that end the same unknown stack in turn": ["failed", "applied", "down", "applied", "down"].map(
      (result, number) => ({
        path: "/v1/agent/report",
        body: [JSON.stringify({ ...report("own", result), number })],
      }),
    ),
  },
  async check(sent, dir) {
    const dataDir = join(dir, "hub");
    const fuzzed = await openFuzzedHub(dataDir);
    try {
      await survives(fuzzed, dataDir, sent);
    } finally {
      await fuzzed.hub.close();
      rmSync(dataDir, { recursive: true });
    }
  },
};
