import assert from "node:assert/strict";
import fc from "fast-check";
import { isFailure } from "../../../src/core/failure.ts";
import { Secret } from "../../../src/core/secret.ts";
import { HubLink } from "../../../src/node/agent/hub-link.ts";
import { rolloutAuthority } from "../../../src/node/gates/lockstep/member.ts";
import { readReply } from "../../../src/platform/http/http.ts";
import { authorityClient } from "../../../src/platform/hub/authority.ts";
import { hubFailure } from "../../../src/platform/hub/replies.ts";
import { readSecrets } from "../../../src/platform/vault/kv.ts";
import { logIn, lookUp, renew } from "../../../src/platform/vault/tokens.ts";
import { vaultAt } from "../../../src/platform/vault/vault.ts";
import { readCheckinReply } from "../../../src/protocol/checkin-reply.ts";
import { agentApi } from "../../../src/protocol/routes/agent.ts";
import type { Fuzzer } from "../fuzzer.ts";
import { damaged, expand, listOf, lists, MIB, objects, type Text, word } from "../texts.ts";

// The real clients, over an `Http` that gives one answer to everything and opens no socket.

export interface Reply {
  readonly call?: string;
  readonly status: number;
  readonly headers?: Record<string, string>;
  readonly body: Text;
}

const url = "https://server.invalid";
const server = { name: "server", unreachable: "HUB_UNAVAILABLE" } as const;
const clock = { now: () => 1e12, elapsed: () => 0, sleep: async () => {} };
const { signal } = new AbortController();
const MAX_MESSAGE = 2000;

const httpOf = ({ status, headers = {}, body }: Reply) => ({
  send: async () => ({ status, headers, body: [Buffer.from(expand(body))], discard() {} }),
});

function hubOf(reply: Reply) {
  const credentials = { withBearer: (send) => send({}) };
  return new HubLink({ url, server, http: httpOf(reply), credentials, clock, state: {} });
}

const statuses = fc.constantFrom(...Array(12).fill(200), 204, 307, 400, 403, 404, 409, 412, 429, 500, 503);
const header = fc.constantFrom("", "1", "1e999", "9".repeat(400), "+275760-09-13", "-271821-04-21", "/", "//[", url);
const headers = fc.dictionary(fc.constantFrom("date", "retry-after", "location"), header, { maxKeys: 2 });

/** For each call, damaged forms of its sound reply and of an error's. */
export function repliesTo(calls: Record<string, { sound: unknown }>, error: unknown): fc.Arbitrary<Reply> {
  const each = Object.entries(calls).map(([call, { sound }]) => {
    const body = fc.oneof({ weight: 3, arbitrary: damaged(sound) }, { weight: 1, arbitrary: damaged(error) });
    return fc.record({ call: fc.constant(call), status: statuses, headers, body });
  });
  return fc.oneof(...each);
}

/** A failure's message goes into logs and reports, so a server must not choose its length. */
export async function briefly(work: () => unknown) {
  try {
    await work();
  } catch (error) {
    if (isFailure(error))
      assert(error.message.length < MAX_MESSAGE, `A message of ${error.message.length} characters.`);
    throw error;
  }
}

const sha = "a".repeat(64);
const order = { name: "good", action: "apply", desired_sha: sha, bundle_url: "/bundle" };
const seat = { operation: "op", stack: "good", sha, plan_revision: 1, round: 1, stage: "install", boot_id: "b" };
const field = fc.constantFrom(...Object.keys(order), "generation", "vars", "purge_volumes", "__proto__");
const directive = fc.dictionary(field, fc.jsonValue(), { maxKeys: 2 }).map((changes) => ({ ...order, ...changes }));

const checkin: Fuzzer<Text> = {
  name: "any check-in reply gives orders and rollout seats that are safe to act on, or a named error",
  codes: ["BAD_CHECKIN"],
  runs: 300,
  inputs: fc.oneof(
    fc
      .oneof(fc.jsonValue(), directive, fc.record({ stacks: fc.array(directive, { maxLength: 2 }) }))
      .map((reply) => [JSON.stringify(reply)]),
    damaged({ stacks: [order], prefetch: [order], lockstep: [{ ...seat, runtime_id: null, directive: order }] }),
  ),
  extremes: {
    "objects 100,000 deep": ['{"stacks":[{"name":"a","vars":', ...objects(100_000), "}]}"],
    "8 MB of empty orders": ['{"stacks":', ...listOf("0", 4_000_000), "}"],
    "200,000 empty orders": ['{"stacks":', ...listOf("0", 200_000), "}"],
    "9 MiB": word("a", 9 * MIB),
  },
  async check(body) {
    const json = await hubOf({ status: 200, body })
      .call(agentApi.checkIn, { body: {}, what: "it", signal })
      .catch((error) => assert(isFailure(error, "HUB_UNAVAILABLE") && expand(body).length > MIB, error));
    const { directives, prefetch, seats } = readCheckinReply(json, "sole");
    const seated = seats.flatMap((each) => each.directive ?? []);
    for (const { name, action, desired_sha } of [...directives, ...prefetch, ...seated]) {
      assert.match(name, /^[a-z0-9][a-z0-9_-]*$/);
      if (action === "apply") assert.match(desired_sha, /^[0-9a-f]{64}$/);
    }
    for (const each of seats) assert.equal(each.directive?.name ?? each.stack, each.stack);
  },
};

const hubErrors: Fuzzer<Reply> = {
  name: "any error reply of the hub gives a short, named failure",
  codes: [],
  runs: 150,
  inputs: fc.record({
    status: fc.integer({ min: 300, max: 599 }),
    headers: fc.record({ "retry-after": fc.oneof(fc.string(), header) }),
    body: fc.oneof(fc.jsonValue(), fc.record({ detail: fc.jsonValue() })).map((json) => [JSON.stringify(json)]),
  }),
  extremes: { "a word of 7 MiB": { status: 500, body: ['{"detail":', ...word("a", 7 * MIB), "}"] } },
  async check(reply) {
    const { status } = reply;
    const failure = hubFailure(await readReply(await httpOf(reply).send(), server), "it", 0);
    assert.equal(failure.temporary, status >= 500 || status === 429 || status === 408);
    assert(failure.message.length < 400);
    assert((failure.retryAfterMs ?? 0) <= 3_600_000);
  },
};

const token = new Secret("the-token");
const jwt = new Secret(`e30.${Buffer.from('{"iat":1000000000,"exp":1000000060}').toString("base64url")}.x`);
const auth = { auth: { client_token: "t", lease_duration: 60, metadata: { node_id: "a" } } };
const VAULT_CALLS = {
  login: {
    sound: auth,
    ask: async (vault) => assert.match((await logIn(vault, { mount: "jwt", jwt }, clock.now())).token.reveal(), /./s),
  },
  renew: { sound: auth, ask: async (vault) => assert(Number.isFinite((await renew(vault, token)) ?? 0)) },
  lookup: {
    sound: { data: { ttl: 60, creation_ttl: 60, meta: { node_id: "a" }, path: "auth/jwt/login" } },
    ask: async (vault) => assert(Number.isFinite((await lookUp(vault, token))?.ttl ?? 0)),
  },
  read: { sound: { data: { data: { value: "hunter2" }, metadata: { version: 1 } } }, ask: readSecret },
  "read deleted": { sound: { data: { data: null, metadata: { version: 1, destroyed: true } } }, ask: readSecret },
};

async function readSecret(vault, { body }: Reply) {
  const reader = { vault, token, mount: "kv", envId: "prod", redactor: { add() {} } };
  const values = await readSecrets(reader, [{ var: "A", path: "db", key: "value" }], signal).catch((error) => {
    assert.doesNotMatch(String(error), /hunter2|the-token/);
    throw error;
  });
  if (!values) return;
  const stored = JSON.parse(expand(body)).data.data.value;
  assert.match(typeof stored, /string|number|boolean/);
  const read = values.get("A").reveal();
  assert.equal(typeof stored === "number" ? Number(read) : read, typeof stored === "number" ? stored : String(stored));
}

const vaultError = (errors: Text): Reply => ({ call: "login", status: 500, body: ['{"errors":[', ...errors, "]}"] });
const kv = (data: Text): Reply => ({ call: "read", status: 200, body: ['{"data":{"data":', ...data, "}}"] });

const vault: Fuzzer<Reply> = {
  name: "any reply of a vault gives what it holds, or a short, named error that shows no secret",
  codes: ["VAULT_UNAVAILABLE", "RATE_LIMITED", "AGENT_UNAUTHENTICATED", "CLOCK_WRONG", "SECRET_MISSING"],
  runs: 300,
  inputs: repliesTo(VAULT_CALLS, { errors: ["1 error occurred:\n\t* permission denied"] }),
  extremes: {
    "errors 100,000 deep": vaultError(lists(100_000)),
    "an error of 1 MiB of digits": vaultError(word("1", MIB)),
    "a secret 100,000 deep": kv(objects(100_000)),
    "a secret of 1 MiB": kv(['{"value":', ...word("a", MIB), "}"]),
    "a number in place of the fields": kv(["5"]),
    "an object that poses as a number": kv(['{"value":{"__proto__":1}}']),
  },
  check(reply) {
    const address = { addr: url, server: { name: "vault", unreachable: "VAULT_UNAVAILABLE" }, clusterAddrs: [] };
    return briefly(() => VAULT_CALLS[reply.call].ask(vaultAt(httpOf(reply), clock, address), reply));
  },
};

const PLACEMENT_CALLS = {
  list: {
    sound: {
      plan: { revision: 1, nodes: { a: null }, deployments: { shop: { instances: [{ node: "a" }] } } },
      activations: [{ service: "shop", node: "a", token: "t", revision: 1 }],
      draining: ["shop"],
      granted: 1,
    },
    async ask(authority) {
      const { plan } = await authority.list();
      assert(Number.isInteger(plan.revision));
      for (const { instances } of Object.values(plan.deployments)) assert.equal(typeof instances[0].node, "string");
    },
  },
  activate: { sound: { token: "t" }, ask: async (authority) => assert.match(await authority.activate({}, 1), /./s) },
  release: { sound: {}, ask: (authority) => authority.release("t") },
  poll: {
    sound: { questions: [{ nonce: "n", service: "shop" }], cursor: "c" },
    async ask(authority) {
      for (const { service } of (await authority.poll({ wait_s: 0 })).questions) assert.match(service, /^[\w-]+$/);
    },
  },
};
const listing = (body: Text): Reply => ({ call: "list", status: 200, body });
const refusal = { code: "PLACEMENT_BLOCKED", detail: "Not now." };
const longRefusal = { status: 409, body: ['{"code":"X","detail":', ...word("a", MIB), "}"] };

const placement: Fuzzer<Reply> = {
  name: "any reply of a placement authority is usable, or a short, named error",
  codes: ["PLACEMENT_UNAVAILABLE", "PLACEMENT_REFUSED", "PLACEMENT_BLOCKED"],
  runs: 150,
  inputs: repliesTo(PLACEMENT_CALLS, refusal),
  extremes: {
    "objects 100,000 deep": listing(['{"plan":{"revision":1,"deployments":{},"nodes":', ...objects(100_000), "}}"]),
    "8 MB of empty reservations": listing(['{"activations":', ...listOf("{}", 2_700_000), "}"]),
    "a reason of 1 MiB": { call: "activate", ...longRefusal },
  },
  check(reply) {
    const host = { config: {}, disk: { read: async () => Buffer.from("the-token") }, redactor: { add() {} } };
    const authority = authorityClient(host, { coordinator_url: url }, httpOf(reply), async () => undefined);
    return briefly(() => PLACEMENT_CALLS[reply.call].ask(authority));
  },
};

const anchor = { sound: { sequence: 3, digest: sha } };
const rollout: Fuzzer<Reply> = {
  name: "any reply to a rollout's member gives an anchor, or a short, named error",
  codes: ["ROLLOUT_FENCED", "HUB_UNAVAILABLE", "HUB_REFUSED", "RATE_LIMITED"],
  runs: 100,
  inputs: repliesTo({ certify: anchor, confirm: anchor, declareLoss: anchor }, refusal),
  extremes: {
    "lists 100,000 deep": { call: "certify", status: 200, body: ['{"digest":', ...lists(100_000), "}"] },
    "a reason of 1 MiB": { call: "certify", ...longRefusal },
  },
  check: (reply) =>
    briefly(async () => {
      const { sequence, digest } = await rolloutAuthority(hubOf(reply), "op")[reply.call]({}, signal);
      assert(reply.status < 300 && Number.isInteger(sequence) && sequence >= 0 && typeof digest === "string");
    }),
};

export const replies = [checkin, hubErrors, vault, placement, rollout];
