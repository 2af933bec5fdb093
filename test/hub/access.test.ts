import { createHash, randomUUID } from "node:crypto";
import { gzipSync } from "node:zlib";
import { afterAll, beforeAll, expect, test } from "vitest";
import { routes } from "../../src/hub/modules.ts";
import { decodeJoin } from "../../src/protocol/join.ts";
import { type Provider, startProvider } from "../lab/provider.ts";
import { smallPackage } from "../packaging/small-package.ts";
import { type Receiver, startReceiver } from "../platform/notify/receivers.ts";
import { listen } from "../platform/servers.ts";
import { addNode, type Bundle, bundleOf, publish } from "./fleet.ts";
import { openTestHub, type TestHub } from "./harness.ts";
import { claimOf, inviteTo } from "./install/invited.ts";
import { comeBack, signIn } from "./sign-in/steps.ts";

// Every request is about the node `a`, the stack `shop` and the environment `default`.

const OPERATORS = {
  viewer: { role: "viewer" },
  operator: { role: "operator" },
  deployer: { role: "deployer" },
  admin: { role: "admin" },
  envAdmin: { role: "admin", envs: ["default"] },
  stackAdmin: { role: "admin", envs: ["default"], stacks: ["shop"] },
  otherEnvAdmin: { role: "admin", envs: ["other"] },
  otherStackAdmin: { role: "admin", stacks: ["blog"] },
};
/** Each signs in, with the groups of these names, and may call exactly what one of those tokens may. */
const PEOPLE = {
  adminPerson: ["admin"],
  mixedPerson: ["viewer", "otherEnvAdmin", "otherStackAdmin"],
  stackPerson: ["stackAdmin", "otherEnvAdmin"],
};
const NODES = ["node", "otherNode", "otherEnvNode"];
const CALLERS = [
  ...Object.keys(OPERATORS),
  ...NODES,
  ...["placement", "otherPlacement", "otherEnvPlacement", "join", "otherJoin"],
  ...["anonymous", "unknown", "expired", "revoked", "revokedNode", "revokedPlacement"],
  ...["endedSession", "unclaimedCode"],
];

const HUB_ADMIN = ["admin"];
const ENV_ADMIN = ["admin", "envAdmin"];
const ENV_DEPLOYER = [...ENV_ADMIN, "deployer"];
const ENV_VIEWER = [...ENV_DEPLOYER, "operator", "viewer"];
const STACK_DEPLOYER = [...ENV_DEPLOYER, "stackAdmin"];
const STACK_OPERATOR = [...STACK_DEPLOYER, "operator"];
const STACK_VIEWER = [...STACK_OPERATOR, "viewer"];
/** These routes leave out what a limited token may not see; tokens.test.ts checks that. */
const IN_ENV = [...STACK_VIEWER, "otherStackAdmin"];
const ANY_OPERATOR = Object.keys(OPERATORS);
const PLACEMENT = ["placement", "otherPlacement"];

type Row = {
  allowed: string[];
  body?: unknown;
  query?: string;
  at?: Record<string, string>;
  refusal?: number;
  endsSessions?: boolean;
};

const invited = { id: "", node: "" };
const tugdPackage = await smallPackage();
let hub: TestHub;
let receiver: Receiver;
let gitServer: Awaited<ReturnType<typeof listen>>;
let provider: Provider;
let bundle: Bundle;
let rolloutId: string;
const tokens: Record<string, string | null> = { anonymous: null, unknown: "tugd_op_unknown" };

const receipt = () => ({
  operation: rolloutId,
  round: 1,
  node: "a",
  boot_id: "boot-1",
  runtime_id: randomUUID(),
  sha: bundle.sha,
  plan_revision: 0,
  protocol_version: 5,
});
const shopEntry = () => ({ name: "shop", entry: { sha: bundle.sha, targets: [{ nodes: ["a"] }] } });
const STACK = "/v1/envs/:env/stacks/:stack";

const coordinator: Record<string, Row> = {
  "GET /deployments": { allowed: [...ENV_VIEWER, ...PLACEMENT] },
  "PUT /deployments": { allowed: ENV_ADMIN, body: { revision: 99, nodes: {}, deployments: {} } },
  "POST /deployments/activate": { allowed: [...ENV_ADMIN, "placement"], body: { service: "shop", node: "a" } },
  "DELETE /deployments/activations/:token": { allowed: [...ENV_ADMIN, ...PLACEMENT] },
  "POST /deployments/pinned": {
    allowed: [...ENV_ADMIN, "placement"],
    body: { service: "shop", node: "a", revision: 0 },
  },
  "POST /deployments/poll": { allowed: PLACEMENT },
  "GET /deployments/status": { allowed: [...ENV_VIEWER, ...PLACEMENT] },
  "GET /deployments/traefik": { allowed: [...ENV_VIEWER, ...PLACEMENT] },
  "GET /deployments/work": { allowed: ENV_VIEWER },
  "POST /deployments/moves": { allowed: ENV_ADMIN, body: { service: "shop", to: "b" } },
  "GET /deployments/moves/:service": { allowed: ENV_VIEWER, query: "to=b" },
  "DELETE /deployments/moves/:service": { allowed: ENV_ADMIN },
  "POST /deployments/recover": { allowed: ENV_ADMIN },
};

/** Who may call each route. The rows run in order, so those that end something come last. */
const TABLE: Record<string, Row> = {
  "GET /healthz": { allowed: CALLERS },
  "GET /v1/openapi.json": { allowed: ANY_OPERATOR },
  "GET /v1/agent/package": { allowed: CALLERS },
  "PUT /v1/packages": { allowed: HUB_ADMIN, body: tugdPackage },
  // There is no such package, and none is signed.
  "POST /v1/packages/:sha/signatures": {
    allowed: HUB_ADMIN,
    body: { public_key: `ed25519:${"A".repeat(43)}`, signature: "" },
  },
  "POST /v1/envs/:env/upgrades": { allowed: ENV_ADMIN, body: {} },
  "GET /v1/agent/reach": { allowed: NODES },
  "GET /v1/packages": { allowed: ANY_OPERATOR },
  "GET /v1/packages/:sha": { allowed: CALLERS, at: { sha: createHash("sha256").update(tugdPackage).digest("hex") } },

  "POST /v1/agent/checkin": {
    allowed: ["node"],
    body: { env_id: "default", node_id: "a", boot_id: "boot-1", agent_version: "1", host: {} },
  },
  "POST /v1/agent/report": { allowed: ["node"], body: { node_id: "a", stack: "shop", sha: null, result: "down" } },
  "POST /v1/agent/stacks/:stack/pins": { allowed: ["node"], body: { generation: 1, found: {} }, refusal: 404 },
  // An answer that nobody asked for is dropped.
  "POST /v1/agent/stacks/:stack/tags": { allowed: NODES, body: { asked: 1, tags: {} } },
  "GET /v1/images": { allowed: ANY_OPERATOR },
  "POST /v1/images/check": { allowed: ANY_OPERATOR.filter((name) => name !== "viewer"), body: {} },
  "GET /v1/agent/bundles/:sha": { allowed: ["node"], refusal: 404 },
  // This bundle ships nothing; layers.test.ts has a node fetch from one that does.
  "GET /v1/agent/bundles/:sha/layers/:digest": { allowed: [], refusal: 404 },
  [`GET ${STACK}/kept-images`]: { allowed: STACK_DEPLOYER },
  [`POST ${STACK}/layers`]: { allowed: STACK_DEPLOYER, body: { digests: [] } },
  [`PUT ${STACK}/layers/:digest`]: { allowed: STACK_DEPLOYER, body: gzipSync(""), query: "size=0" },
  // It takes the node's signature as well as its token.
  "POST /v1/agent/lease": { allowed: [], body: { reason: "apply" } },
  "POST /v1/agent/secret-access": { allowed: NODES },
  "POST /v1/agent/challenge": { allowed: CALLERS, body: { node_id: "a", env_id: "default" } },
  "POST /v1/agent/recover": {
    allowed: [],
    body: { node_id: "a", env_id: "default", challenge: "made-up", signature: "made-up" },
  },
  "POST /v1/auth/jwt-tenancy/login": { allowed: [], body: { jwt: "made-up" }, refusal: 400 },
  "PUT /v1/auth/jwt-tenancy/login": { allowed: [], body: { jwt: "made-up" }, refusal: 400 },
  "PUT /v1/auth/token/renew-self": { allowed: NODES },
  "GET /v1/auth/token/lookup-self": { allowed: NODES },
  "POST /v1/auth/token/renew-self": { allowed: NODES },
  // A token from a grant reads no secrets.
  "GET /v1/secret/data/*": { allowed: [] },

  "GET /v1/envs": { allowed: ANY_OPERATOR },
  "POST /v1/envs": { allowed: HUB_ADMIN, body: { env_id: "new" } },
  "GET /v1/stacks": { allowed: ANY_OPERATOR },
  "GET /v1/nodes": { allowed: ANY_OPERATOR },
  "GET /v1/nodes/:node": { allowed: STACK_VIEWER },
  "POST /v1/envs/:env/nodes": { allowed: ENV_ADMIN, body: { node_id: "new" } },
  "POST /v1/nodes/:node/labels": { allowed: ENV_ADMIN, body: { set: { role: "web" } } },
  "GET /v1/backends/:node/agent/install": { allowed: [...ENV_ADMIN, "join"], at: { node: "spare" } },
  "POST /v1/envs/:env/invites": { allowed: ENV_ADMIN, body: {} },
  "GET /v1/invites": { allowed: [...ENV_ADMIN, "otherEnvAdmin"] },
  // No bearer stands in for the invite.
  "GET /v1/invite/install": { allowed: [] },
  "POST /v1/invite/claim": { allowed: [], body: claimOf("made-up") },
  "GET /v1/pending-nodes": { allowed: ANY_OPERATOR },
  "POST /v1/pending-nodes/:node/approve": { allowed: ENV_ADMIN, at: invited },
  // The row above has let it in, so an admin finds nobody to turn away.
  "DELETE /v1/pending-nodes/:node": { allowed: ENV_ADMIN, at: invited },
  "DELETE /v1/invites/:id": { allowed: ENV_ADMIN, at: invited },
  "GET /v1/fleet": { allowed: ANY_OPERATOR },
  "GET /v1/fleet/grid": { allowed: ANY_OPERATOR },
  "GET /metrics": { allowed: ANY_OPERATOR },
  "GET /": { allowed: CALLERS },
  "GET /assets/:file": { allowed: CALLERS, at: { file: "icon.svg" } },
  "GET /v1/events": { allowed: ANY_OPERATOR },
  "GET /v1/envs/:env/vars": { allowed: IN_ENV },
  "POST /v1/envs/:env/vars": { allowed: ENV_DEPLOYER, body: { values: { A: "1" } } },
  "GET /v1/envs/:env/secrets": { allowed: IN_ENV },
  "PUT /v1/envs/:env/secrets": { allowed: ENV_DEPLOYER, body: { path: "db", key: "value", value: "hunter2" } },
  "POST /v1/envs/:env/secrets/import": { allowed: STACK_DEPLOYER, body: { values: [{ path: "shop/db", value: "x" }] } },
  "POST /v1/envs/:env/secrets/rollback": { allowed: STACK_DEPLOYER, body: { path: "shop/db", to: 1 } },
  "POST /v1/envs/:env/secrets/undelete": { allowed: STACK_DEPLOYER, body: { path: "shop/db" } },
  "DELETE /v1/envs/:env/secrets": { allowed: ENV_DEPLOYER, query: "path=db" },

  "GET /v1/agent/receipts": { allowed: NODES },
  "POST /v1/agent/rollouts/:id/receipts": { allowed: ["node"], body: receipt },
  "POST /v1/agent/rollouts/:id/confirmations": { allowed: ["node"], body: receipt },
  "POST /v1/agent/rollouts/:id/losses": {
    allowed: ["node", "otherNode"],
    body: { runtime_id: randomUUID() },
    refusal: 404,
  },
  "GET /v1/rollouts": { allowed: ANY_OPERATOR },
  "GET /v1/rollouts/:id": { allowed: STACK_VIEWER },
  "GET /v1/rollouts/:id/audit": { allowed: STACK_VIEWER },
  "POST /v1/rollouts/:id/pause": { allowed: STACK_OPERATOR },
  "POST /v1/rollouts/:id/resume": { allowed: STACK_DEPLOYER },
  "POST /v1/rollouts/:id/abort": { allowed: STACK_OPERATOR },

  // Another node gets the stream, and finds nothing in it; tasks.test.ts checks that.
  "GET /v1/agent/tasks/:id": { allowed: NODES },
  "GET /v1/envs/:env/tasks/status": { allowed: STACK_VIEWER, query: "node=a" },
  "GET /v1/envs/:env/tasks/top": { allowed: STACK_VIEWER, query: "node=a" },
  "GET /v1/envs/:env/tasks/doctor": { allowed: [...ENV_DEPLOYER, "operator"], query: "node=a" },
  [`GET ${STACK}/tasks/logs`]: { allowed: STACK_OPERATOR, query: "node=a" },
  [`GET ${STACK}/tasks/restart`]: { allowed: STACK_OPERATOR, query: "node=a" },
  [`GET ${STACK}/tasks/snapshot-create`]: { allowed: STACK_OPERATOR, query: "node=a" },
  [`GET ${STACK}/tasks/snapshot-list`]: { allowed: STACK_VIEWER, query: "node=a" },
  [`GET ${STACK}/tasks/snapshot-delete`]: { allowed: STACK_DEPLOYER, query: "node=a" },
  [`GET ${STACK}/tasks/snapshot-measure`]: { allowed: STACK_OPERATOR, query: "node=a" },
  [`GET ${STACK}/tasks/pause`]: { allowed: STACK_OPERATOR, query: "node=a" },
  [`GET ${STACK}/tasks/resume`]: { allowed: STACK_OPERATOR, query: "node=a" },
  [`GET ${STACK}/tasks/exec`]: { allowed: STACK_DEPLOYER, query: "node=a" },
  [`GET ${STACK}/tasks/backup-create`]: { allowed: STACK_OPERATOR, query: "node=a" },
  [`GET ${STACK}/tasks/backup-verify`]: { allowed: STACK_OPERATOR, query: "node=a" },
  [`GET ${STACK}/tasks/backup-list`]: { allowed: STACK_OPERATOR, query: "node=a" },
  [`GET ${STACK}/tasks/backup-open`]: { allowed: STACK_DEPLOYER, query: "node=a" },
  [`POST ${STACK}/restore`]: {
    allowed: STACK_DEPLOYER,
    body: () => {
      const release = { sha: bundle.sha, release_id: "1", vars: {}, images: {}, pins: {}, secrets: {} };
      const record = { stack: "shop", env_id: null, node: "a", taken_at: 0, dumps: [], left_out: [], ...release };
      return { node: "a", id: "5d41c7e2", record };
    },
  },
  [`GET ${STACK}/tasks/run`]: { allowed: STACK_DEPLOYER, query: "node=a" },

  [`GET ${STACK}/nodes`]: { allowed: STACK_VIEWER },
  [`GET ${STACK}`]: { allowed: STACK_VIEWER },
  [`GET ${STACK}/difference`]: { allowed: STACK_VIEWER, query: "from=1&to=1" },
  [`GET ${STACK}/task-preview`]: { allowed: STACK_OPERATOR, query: "kind=restart" },
  "GET /v1/nodes/:node/usage": { allowed: STACK_VIEWER },
  "GET /v1/rights": { allowed: ANY_OPERATOR },
  [`GET ${STACK}/history`]: { allowed: STACK_VIEWER },
  [`GET ${STACK}/bundles/:sha`]: { allowed: STACK_DEPLOYER },
  [`PUT ${STACK}/bundles/:sha`]: { allowed: STACK_DEPLOYER, body: () => bundle.archive },
  [`POST ${STACK}/preview`]: {
    allowed: STACK_DEPLOYER,
    body: () => ({
      sha: bundle.sha,
      manifest: { stack: "shop", allow_privileged: false, allow_rollback: false, vars: [] },
    }),
  },
  [`POST ${STACK}/publish`]: { allowed: STACK_DEPLOYER, body: () => ({ sha: bundle.sha }) },
  [`POST ${STACK}/refresh`]: { allowed: STACK_DEPLOYER },
  [`POST ${STACK}/rollback`]: { allowed: STACK_OPERATOR },
  [`POST ${STACK}/move`]: { allowed: STACK_DEPLOYER, body: { from: "a", to: "b" } },
  [`GET ${STACK}/move`]: { allowed: STACK_VIEWER },
  [`DELETE ${STACK}/move`]: { allowed: STACK_DEPLOYER },
  // Only a move's new node gets the stream; moves.test.ts checks that.
  "GET /v1/agent/moves/:stack": { allowed: NODES, query: "id=none" },
  [`POST ${STACK}/restore-snapshots`]: {
    allowed: STACK_DEPLOYER,
    body: { snapshots: [{ node_id: "a", id: "x", sha: null, release_id: null }] },
  },
  [`GET ${STACK}/losses/:node`]: { allowed: STACK_VIEWER },
  [`POST ${STACK}/losses/:node`]: { allowed: STACK_DEPLOYER, body: { id: "none" } },
  [`POST ${STACK}/freeze`]: { allowed: STACK_DEPLOYER },
  [`POST ${STACK}/unfreeze`]: { allowed: STACK_DEPLOYER },
  [`POST ${STACK}/down`]: { allowed: STACK_DEPLOYER },
  [`POST ${STACK}/up`]: { allowed: STACK_DEPLOYER },

  // That person has one of the two environments from each group.
  [`POST ${STACK}/promote`]: { allowed: ["admin", "deployer", "stackPerson"], body: { from: "other" } },
  "POST /v1/sync": {
    allowed: STACK_DEPLOYER,
    body: () => ({ envs: [{ env_id: "default", stacks: [shopEntry()] }], dry_run: true }),
  },
  "GET /v1/export": { allowed: IN_ENV, query: "env=default" },

  ...coordinator,
  ...Object.fromEntries(Object.entries(coordinator).map(([name, row]) => [name.replace(" ", " /envs/:env"), row])),

  "GET /v1/vault": { allowed: HUB_ADMIN },
  "POST /v1/master-key/rotate": { allowed: HUB_ADMIN },
  "POST /v1/backup": { allowed: HUB_ADMIN },
  "GET /v1/restore": { allowed: HUB_ADMIN },
  "POST /v1/restore/accept": { allowed: HUB_ADMIN },
  "POST /v1/channels": { allowed: HUB_ADMIN, body: () => ({ name: "ops", url: `${receiver.url}/hook` }) },
  "GET /v1/channels": { allowed: HUB_ADMIN },
  "POST /v1/channels/:name/test": { allowed: HUB_ADMIN, at: { name: "ops" } },
  "DELETE /v1/channels/:name": { allowed: HUB_ADMIN, at: { name: "ops" } },
  "POST /v1/sources": {
    allowed: HUB_ADMIN,
    body: () => ({ name: "ops", url: `${gitServer.url}/none.git`, envs: ["default"] }),
  },
  "GET /v1/sources": { allowed: ANY_OPERATOR },
  "POST /v1/sources/:name/sync": { allowed: ENV_DEPLOYER, at: { name: "ops" } },
  // No bearer stands in for the signature.
  "POST /v1/sources/:name/webhook": { allowed: [], at: { name: "ops" } },
  "DELETE /v1/sources/:name": { allowed: HUB_ADMIN, at: { name: "ops" } },
  "GET /v1/whoami": { allowed: ANY_OPERATOR },
  // No bearer stands in for the code.
  "POST /v1/login": { allowed: [], body: { code: "made-up" } },
  "GET /v1/sign-in": { allowed: CALLERS },
  "POST /v1/sign-in/begin": { allowed: CALLERS, body: { client: "cli" } },
  // No bearer stands in for the provider's answer, or for the code.
  "GET /v1/sign-in/callback": { allowed: [], query: "state=made-up&code=made-up" },
  "POST /v1/sign-in/finish": { allowed: [], body: { code: "made-up", secret: "made-up" } },
  "GET /v1/sign-in/provider": { allowed: HUB_ADMIN },
  "PUT /v1/sign-in/provider": { allowed: HUB_ADMIN, body: () => provider.settings },
  "POST /v1/sign-in/rules": { allowed: HUB_ADMIN, body: { kind: "group", name: "new", role: "viewer" } },
  "DELETE /v1/sign-in/rules": { allowed: HUB_ADMIN, query: "kind=group&name=new" },
  // These show and end only one's own sessions, but for an admin; sign-in.test.ts checks that.
  "GET /v1/sessions": { allowed: ANY_OPERATOR },
  "DELETE /v1/sessions/:id": { allowed: ANY_OPERATOR },
  "DELETE /v1/sessions": { allowed: ANY_OPERATOR, query: "person=nobody" },
  "GET /v1/tokens": { allowed: HUB_ADMIN },
  "POST /v1/tokens": { allowed: HUB_ADMIN, body: { name: "new", role: "viewer" } },
  "DELETE /v1/tokens/:name": { allowed: HUB_ADMIN, at: { name: "new" } },
  "GET /v1/nodes/:node/retirement": { allowed: ENV_ADMIN },
  "POST /v1/nodes/:node/retire": { allowed: ENV_ADMIN, at: { node: "spare2" } },
  "GET /v1/envs/:env/removal": { allowed: HUB_ADMIN, at: { env: "new" } },
  "DELETE /v1/envs/:env": { allowed: HUB_ADMIN, at: { env: "new" } },
  "POST /v1/nodes/:node/fence": { allowed: ENV_ADMIN, body: { reason: "unplugged" }, at: { node: "spare" } },
  "POST /v1/nodes/:node/revoke": { allowed: ENV_ADMIN, at: { node: "spare" } },
  "POST /v1/auth/token/revoke-self": { allowed: NODES },
  // The row above has ended their tokens.
  "PUT /v1/auth/token/revoke-self": { allowed: [] },
  // The token's call ends every session.
  "DELETE /v1/sign-in/provider": { allowed: HUB_ADMIN, endsSessions: true },
};

beforeAll(async () => {
  // No node answers here, and a reservation would wait for them.
  hub = await openTestHub({ placement: { inspectTimeoutMs: 50 } });
  receiver = await startReceiver();
  gitServer = await listen((_, response) => response.writeHead(404).end());
  tokens.admin = hub.adminToken;
  await hub.ok("POST", "/v1/envs", { env_id: "other" });
  const operators = { ...OPERATORS, expired: { role: "admin", expires_in_s: 1 }, revoked: { role: "admin" } };
  for (const [name, limits] of Object.entries(operators)) {
    tokens[name] ??= (await hub.ok("POST", "/v1/tokens", { name, ...limits })).token;
  }
  await hub.ok("DELETE", "/v1/tokens/revoked");
  hub.advance(2000);
  provider = await startProvider(hub.url);
  await hub.ok("PUT", "/v1/sign-in/provider", provider.settings);
  for (const [name, rights] of Object.entries(OPERATORS))
    await hub.ok("POST", "/v1/sign-in/rules", { kind: "group", name, ...rights });
  for (const [name, groups] of Object.entries({ ...PEOPLE, endedSession: ["admin"] }))
    tokens[name] = await signIn(hub, provider.add(name, { groups }));
  await hub.ok("DELETE", "/v1/sessions/current", undefined, { token: tokens.endedSession });
  tokens.unclaimedCode = (await comeBack(hub, provider.add("late", { groups: ["admin"] }))).code;
  for (const [id, env, node, placement] of [
    ["a", "default", "node", "placement"],
    ["b", "default", "otherNode", "otherPlacement"],
    ["c", "other", "otherEnvNode", "otherEnvPlacement"],
    ["gone", "default", "revokedNode", "revokedPlacement"],
  ]) {
    const added = await addNode(hub, id, { env, placement: { address: null } });
    await added.checkin();
    Object.assign(tokens, { [node]: added.token, [placement]: decodeJoin(added.join).placement.token });
  }
  await hub.ok("POST", "/v1/nodes/gone/revoke");
  tokens.join = (await hub.ok("POST", "/v1/envs/default/nodes", { node_id: "spare" })).join;
  tokens.otherJoin = (await hub.ok("POST", "/v1/envs/default/nodes", { node_id: "spare2" })).join;
  const { id, secret } = await inviteTo(hub);
  Object.assign(invited, { id, node: (await hub.ok("POST", "/v1/invite/claim", claimOf(secret))).join.node_id });
  bundle = await bundleOf("1");
  rolloutId = (await publish(hub, bundle, { nodes: ["a"], lockstep: {} })).rollout_id;
});

afterAll(() => Promise.all([hub?.close(), receiver?.close(), gitServer?.stop(), provider?.stop()]));

test("the table has every route, and no other", () => {
  const served = routes.map(({ method, path }) => `${method} ${path}`);
  expect(Object.keys(TABLE).sort()).toEqual(served.sort());
});

test.each(Object.entries(TABLE))("%s is open to exactly the callers in the table", async (name, row) => {
  const [method, pattern] = name.split(" ");
  const params = {
    env: "default",
    stack: "shop",
    service: "shop",
    node: "a",
    sha: bundle.sha,
    digest: `sha256:${createHash("sha256").digest("hex")}`,
    id: rolloutId,
    token: "none",
    ...row.at,
  };
  const path = `${pattern.replace("*", "default/db").replace(/:(\w+)/g, (_, key) => params[key])}?${row.query ?? ""}`;
  const body = typeof row.body === "function" ? row.body() : row.body;
  const refusals = [401, 403, row.refusal];
  const route = routes.find((each) => each.method === method && each.path === pattern);
  const admitted = [];
  // A join string comes first, because an admin's call gives its node a newer one.
  for (const caller of new Set(["join", ...CALLERS, ...Object.keys(PEOPLE)])) {
    const reply = await hub.call(method, path, body, { token: tokens[caller] });
    expect([422, 500], `${caller}: ${JSON.stringify(reply.body).slice(0, 300)}`).not.toContain(reply.status);
    if (!refusals.includes(reply.status)) admitted.push(caller);
    if (reply.status >= 300) continue;
    // The OpenAPI document is made from these.
    expect(reply.status).toBe(route.reply || route.produces ? 200 : 204);
    route.reply?.parse(reply.body);
  }
  const people = Object.keys(PEOPLE).filter((person) => PEOPLE[person].some((group) => row.allowed.includes(group)));
  expect(admitted.sort()).toEqual([...row.allowed, ...(row.endsSessions ? [] : people)].sort());
});

test("the OpenAPI document has every route, with its schemas and who may call it", async () => {
  const { paths } = await hub.ok("GET", "/v1/openapi.json");
  expect(Object.values(paths).flatMap(Object.keys)).toHaveLength(Object.keys(TABLE).length);
  expect(paths["/v1/envs/{env}/stacks/{stack}/publish"].post).toMatchObject({
    security: [{ operator: ["deployer"] }],
    parameters: [
      { name: "env", in: "path" },
      { name: "stack", in: "path" },
    ],
    requestBody: { content: { "application/json": { schema: { required: ["sha"], additionalProperties: false } } } },
  });
  const plan = paths["/deployments"].put.requestBody.content["application/json"].schema;
  expect(plan.properties.deployments.additionalProperties.required).toEqual(["instances"]);
  expect(JSON.stringify(paths)).not.toMatch(/"application\/json":\{("schema":\{\})?\}/);
  const withoutBearer = Object.entries(paths).flatMap(([path, item]) =>
    Object.values(item)
      .filter((each) => each.security.length === 0)
      .map(() => path),
  );
  expect(withoutBearer).toHaveLength(routes.filter((route) => route.access.open).length);
});
