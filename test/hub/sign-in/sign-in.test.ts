import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { Secret } from "../../../src/core/secret.ts";
import { restoreBackup } from "../../../src/hub/backup/restore.ts";
import { serve } from "../../../src/hub/http/server.ts";
import { systemClock } from "../../../src/platform/clock.ts";
import { undiciHttp } from "../../../src/platform/http/undici.ts";
import { operatorClient } from "../../../src/platform/hub/operator.ts";
import { silentLog } from "../../../src/platform/log.ts";
import { taskApi } from "../../../src/protocol/routes/tasks.ts";
import { freePort, tempDir, until } from "../../lab/index.ts";
import { type Provider, startProvider } from "../../lab/provider.ts";
import { addNode, bundleOf, publish, stackPath, tryPublish } from "../fleet.ts";
import { type HubOptions, openTestHub, type TestHub } from "../harness.ts";
import { begin, bringBack, comeBack, finish, signIn, trySignIn } from "./steps.ts";

const HUB_URL = "https://hub.invalid";
const HOUR_MS = 3_600_000;

let provider: Provider;
let hub: TestHub;
const opened: TestHub[] = [];

async function open(options?: HubOptions) {
  return opened[opened.push(await openTestHub({ publicUrl: HUB_URL, ...options })) - 1];
}

const set = (more?: object) => hub.call("PUT", "/v1/sign-in/provider", { ...provider.settings, ...more });
const allow = (name: string, rights: object) => hub.ok("POST", "/v1/sign-in/rules", { kind: "group", name, ...rights });
const ada = () => provider.add("ada", { groups: ["ops"] });
const as = (token: string, method: string, path: string, body?: object) => hub.call(method, path, body, { token });
const statusOf = async (token: string) => (await as(token, "GET", "/v1/whoami")).status;
const refused = (code: string, text: string) => ({ code, detail: expect.stringContaining(text) });

async function furnish(options?: HubOptions) {
  hub = await open(options);
  expect((await set()).status).toBe(200);
  await allow("ops", { role: "admin" });
}

/** A person's `logs` of `shop`, which waits for its node. Gives how it ends. */
async function follow(token: string) {
  const [port, http] = [await freePort(), undiciHttp({})];
  const server = await serve(hub.hub, { host: "127.0.0.1", port });
  onTestFinished(() => Promise.all([http.close(), server.close()]));
  const where = { name: "hub", unreachable: "HUB_UNAVAILABLE" } as const;
  const client = operatorClient(http, where, `http://127.0.0.1:${port}`, new Secret(token));
  const channel = await client.stream(taskApi.logs, {
    params: { env: "default", stack: "shop" },
    query: { node: "a" },
  });
  const asked = async () => (await hub.ok("GET", "/v1/events")).events.filter(({ kind }) => kind === "task.requested");
  const before = (await asked()).length;
  await channel.send(JSON.stringify({ task: { kind: "logs", stack: "shop" } }));
  const { actor } = await until(async () => (await asked())[before]);
  return { actor, end: async () => `${await channel.receive()}` };
}

async function shopOnNode() {
  const node = await addNode(hub, "a");
  await publish(hub, await bundleOf("1"));
  await node.checkin({ host: { supports: ["specs", "tasks"] } });
}

beforeAll(async () => {
  provider = await startProvider(HUB_URL);
});
afterEach(() => {
  for (const path of Object.keys(provider.tamper)) delete provider.tamper[path];
});
const closeAll = async () => void (await Promise.all(opened.splice(0).map((one) => one.close())));
afterAll(() => Promise.all([provider?.stop(), closeAll()]));

describe("signing in", () => {
  beforeAll(() => furnish());
  afterAll(closeAll);

  test("it is the code flow with PKCE, state and nonce, and ends at the dashboard with no cookie", async () => {
    const { url, secret } = await begin(hub);
    expect(Object.fromEntries(new URL(url).searchParams)).toEqual({
      ...{ client_id: "tugd", response_type: "code", scope: "openid email profile groups" },
      ...{ redirect_uri: `${HUB_URL}/v1/sign-in/callback`, code_challenge_method: "S256" },
      ...{ code_challenge: expect.any(String), state: expect.any(String), nonce: expect.any(String) },
    });
    const { status, headers, code } = await bringBack(hub, await ada().visit(url));
    expect([status, headers.location, headers["set-cookie"]]).toEqual([303, `${HUB_URL}/#${code}`, undefined]);

    const { token } = (await finish(hub, { code, secret })).body;
    const me = (await as(token, "GET", "/v1/whoami")).body;
    expect(me).toMatchObject({ name: "ada@example.com", role: "admin", session: { groups: ["ops"] } });
    expect(me.expires_at - me.created_at).toBe(12 * HOUR_MS);
    expect((await finish(hub, { code, secret })).status).toBe(401);
  });

  test("only whoever began can finish, and only with the code that the signing browser got", async () => {
    const [mine, theirs] = [await comeBack(hub, ada()), await comeBack(hub, ada(), { client: "cli", port: 4000 })];
    // Not even the browser's own machine gets the code without a click.
    expect(theirs).toMatchObject({ status: 200, body: expect.stringContaining('href="http://127.0.0.1:4000/') });
    for (const mixed of [{ code: mine.code }, { code: "" }, { code: theirs.secret }])
      expect((await finish(hub, { secret: theirs.secret, ...mixed })).status).toBe(401);
    expect((await finish(hub, mine)).status).toBe(200);
    const elsewhere = { client: "dashboard", return_to: "https://elsewhere.invalid" };
    expect((await hub.call("POST", "/v1/sign-in/begin", elsewhere)).status).toBe(422);
  });

  test("the provider's answer works once, and for the sign-in that asked for it", async () => {
    const [first, second] = [await begin(hub), await begin(hub)];
    const answer = await ada().visit(first.url);
    const withState = (state: string) => {
      const url = new URL(answer);
      url.searchParams.set("state", state);
      return url;
    };
    expect(await bringBack(hub, withState("made-up"))).toMatchObject({ status: 403, code: undefined });
    const crossed = await bringBack(hub, withState(new URL(second.url).searchParams.get("state")));
    expect((await finish(hub, { ...second, ...crossed })).body).toMatchObject(
      refused("UNAUTHENTICATED", "invalid_grant"),
    );

    const again = await ada().visit(first.url);
    expect((await finish(hub, { ...first, ...(await bringBack(hub, again)) })).status).toBe(200);
    expect((await finish(hub, { ...first, ...(await bringBack(hub, again)) })).status).toBe(401);
  });

  test("an ID token with another nonce, or with altered claims, gives nothing", async () => {
    const { url, secret } = await begin(hub);
    const { code } = await bringBack(hub, await ada().visit(url.replace(/nonce=[^&]+/, "nonce=other")));
    expect((await finish(hub, { code, secret })).body).toMatchObject(refused("UNAUTHENTICATED", "did not pass"));

    provider.tamper["/token"] = ({ body }) => {
      const [header, payload, signature] = body.id_token.split(".");
      const claims = { ...JSON.parse(Buffer.from(payload, "base64url").toString()), groups: ["ops"] };
      body.id_token = [header, Buffer.from(JSON.stringify(claims)).toString("base64url"), signature].join(".");
    };
    expect(await trySignIn(hub, provider.add("eve", { groups: [] }))).toMatchObject(
      refused("UNAUTHENTICATED", "did not pass"),
    );
  });

  test("groups may be in the ID token alone, or in the userinfo alone", async () => {
    for (const only of ["userinfo", "id_token"] as const)
      expect(await trySignIn(hub, provider.add("ada", { groups: ["ops"] }, only))).toMatchObject({
        name: "ada@example.com",
      });
    provider.tamper["/me"] = (context) => Object.assign(context, { status: 502 });
    const entra = { groups: ["ops"], email_verified: undefined, preferred_username: "bo@corp.example" };
    expect(await trySignIn(hub, provider.add("bo", entra))).toMatchObject({ name: "user:bo@corp.example" });
    const thin = provider.add("ada", { groups: ["ops"] }, "userinfo");
    expect(await trySignIn(hub, thin)).toMatchObject(refused("PROVIDER_UNAVAILABLE", "answered 502"));
  });

  test.each([
    [{ groups: ["sales", "OPS"] }, "cy@example.com, who has no role on this hub. Your groups: sales, OPS."],
    [{ groups: [] }, "You are in no group."],
    [{}, 'it sent no claim "groups"'],
    [{ hasgroups: true }, "more groups than the provider will name"],
  ])("someone with %j gets nothing, and is told why", async (claims, why) => {
    const back = await comeBack(hub, provider.add("cy", claims));
    expect((await finish(hub, back)).body).toMatchObject(refused("FORBIDDEN", why));
    // Nobody can have those words shown to someone else.
    expect((await finish(hub, { ...back, secret: (await begin(hub)).secret })).body.detail).toContain(
      "begun elsewhere",
    );
  });

  test("a rule for an address needs it verified", async () => {
    await allow("Dee@example.com", { kind: "email", role: "viewer" });
    expect(await trySignIn(hub, provider.add("dee", {}))).toMatchObject({ name: "dee@example.com" });
    const claimant = provider.add("eve", { email: "dee@example.com", email_verified: false });
    expect(await trySignIn(hub, claimant)).toMatchObject(refused("FORBIDDEN", "it is not verified"));
  });

  test("nobody can take the name of a token, a node or another person, and names stay text", async () => {
    const nameOf = async (account: string, claims: object) =>
      (await trySignIn(hub, provider.add(account, { groups: ["ops"], ...claims }))).name;
    expect(await nameOf("f", { email_verified: false, preferred_username: "admin" })).toBe("user:admin");
    expect(await nameOf("g", { email: "node:a\u001b[2J@example.com" })).toBe("node_a__2J@example.com".toLowerCase());
    expect(await nameOf("h", { email: "ada@example.com" })).toMatch(/^ada@example\.com~[0-9a-f]{8}$/);
    const page = await comeBack(hub, provider.add("i", { groups: ["<script>"] }), { client: "cli" });
    expect(page).toMatchObject({ status: 403, body: expect.stringContaining("Your groups: &#60;script&#62;.") });
  });

  test("a person whom the provider turns down, or who takes too long, is told so", async () => {
    const stranger = { visit: (url) => provider.visit(url, "nobody") };
    expect(await trySignIn(hub, stranger)).toMatchObject(refused("UNAUTHENTICATED", "access_denied"));
    const [slow, unclaimed] = [await begin(hub), await comeBack(hub, ada())];
    hub.advance(16 * 60_000);
    const back = await bringBack(hub, await ada().visit(slow.url));
    expect((await finish(hub, { ...slow, ...back })).body.detail).toBe("That sign-in took too long.");
    expect((await finish(hub, unclaimed)).status).toBe(401);
  });

  test("while the provider is away nobody signs in, and sessions and tokens work", async () => {
    const token = await signIn(hub, ada());
    await provider.stop();
    hub.advance(10_000);
    const { body } = await hub.call("POST", "/v1/sign-in/begin", { client: "cli" });
    await provider.restart();
    expect(body).toMatchObject({ code: "PROVIDER_UNAVAILABLE", remedy: expect.stringContaining("Tokens work") });
    expect([await statusOf(token), await statusOf(hub.adminToken)]).toEqual([200, 200]);
    hub.advance(10_000);
    await signIn(hub, ada());
  });

  test("a wrong secret, CA or issuer is refused with its remedy, and the provider stays as it was", async () => {
    const before = await hub.ok("GET", "/v1/sign-in/provider");
    for (const client_auth of ["post", "basic"])
      expect((await set({ client_secret: "wrong", client_auth })).body.detail).toContain("client id and secret");
    expect((await set({ ca: undefined })).body.remedy).toContain("with --ca");
    expect((await set({ issuer: `${provider.url}/realms/none` })).body.detail).toContain("is not the document");
    provider.tamper["/.well-known/openid-configuration"] = ({ body }) => {
      body.issuer += "/{tenantid}";
    };
    expect((await set()).body.detail).toContain("calls itself");
    expect(await hub.ok("GET", "/v1/sign-in/provider")).toEqual(before);
  });

  test("another claim can name the groups, and that ends the sessions of the old one", async () => {
    const token = await signIn(hub, ada());
    expect((await set({ issuer: `${provider.url}/`, client_auth: "basic" })).body.sessions_ended).toBe(0);
    await signIn(hub, ada());
    await set({ groups_claim: "realm_access.roles" });
    expect(await statusOf(token)).toBe(401);
    await signIn(hub, provider.add("ada", { realm_access: { roles: ["ops"] } }));
  });
});

describe("sessions", () => {
  beforeEach(() => furnish({ limits: { sessions: 21 } }));
  afterEach(closeAll);

  test("someone in several groups may do what each gives, sees all of that, and gets nothing that none gives", async () => {
    const blog = await bundleOf("1", {}, { stack: "blog" });
    const [shop, next] = [await bundleOf("1"), await bundleOf("2")];
    for (const env of ["staging", "prod", "secret"]) {
      await hub.ok("POST", "/v1/envs", { env_id: env });
      await (await addNode(hub, `${env}-1`, { env })).checkin({ host: { supports: ["specs", "limits"] } });
      for (const bundle of [shop, blog]) await publish(hub, bundle, { env });
    }
    await allow("devs", { role: "admin", envs: ["staging"] });
    await allow("shop", { role: "operator", envs: ["prod"], stacks: ["shop"] });
    const token = await signIn(hub, provider.add("bo", { groups: ["devs", "shop", "other"] }));
    const read = async (path: string) => (await as(token, "GET", path)).body;
    const pairs = (rows) =>
      [...new Set(rows.filter((row) => row.stack).map((row) => `${row.env_id}/${row.stack}`))].sort();

    const seen = ["prod/shop", "staging/blog", "staging/shop"];
    expect(pairs((await read("/v1/fleet")).stacks)).toEqual(seen);
    expect(pairs((await read("/v1/stacks")).stacks)).toEqual(seen);
    expect(pairs((await read("/v1/events?limit=1000")).events)).toEqual(seen);
    expect((await read("/v1/envs")).envs.map(({ env_id }) => env_id)).toEqual(["prod", "staging"]);
    expect((await read("/v1/fleet/grid")).rows.map(({ cells }) => cells.filter(Boolean).length).sort()).toEqual([1, 2]);
    expect(pairs((await read("/v1/nodes/prod-1")).stacks)).toEqual(["prod/shop"]);
    expect(pairs((await read("/v1/nodes/staging-1")).stacks)).toEqual(["staging/blog", "staging/shop"]);
    expect(await read("/metrics")).not.toMatch(/secret-1|env="prod".*stack="blog"/);

    const denied = async (query: string) => Object.keys((await read(`/v1/rights?${query}`)).denied);
    expect(await denied("env=staging&stack=shop")).not.toContain("POST /v1/envs/:env/stacks/:stack/down");
    expect(await denied("env=prod&stack=shop")).toContain("POST /v1/envs/:env/stacks/:stack/down");

    expect((await tryPublish(hub, next, { env: "staging" }, { token })).status).toBe(200);
    expect((await read(`${stackPath("shop", "staging")}/history`)).changes[0].actor).toBe("bo@example.com");
    expect(pairs((await read("/v1/events?actor=bo%40example.com")).events)).toEqual(["staging/shop"]);
    expect((await as(token, "POST", "/v1/nodes/staging-1/labels", { set: { a: "b" } })).status).toBe(200);
    expect((await as(token, "POST", "/v1/nodes/prod-1/labels", { set: { a: "b" } })).status).toBe(403);
    expect((await as(token, "POST", `${stackPath("blog", "prod")}/rollback`)).status).toBe(403);
    expect((await as(token, "POST", `${stackPath("shop", "prod")}/down`)).body.detail).toBe(
      "This needs the role deployer for all that it reaches. bo@example.com is admin in staging; operator in prod, staging for shop.",
    );

    // The widest of their rights is now not the one that may act.
    await allow("other", { role: "viewer" });
    expect(await denied("env=prod&stack=shop")).not.toContain("POST /v1/envs/:env/stacks/:stack/rollback");
    expect((await as(token, "POST", "/v1/nodes/staging-1/labels", { set: { a: "c" } })).status).toBe(200);
    expect(pairs((await read("/v1/stacks")).stacks)).toHaveLength(6);
  });

  test("a person lists and ends their own, an admin everyone's, who is told of the tokens that they made", async () => {
    await allow("devs", { role: "admin", envs: ["default"] });
    const bo = provider.add("bo", { groups: ["devs"] });
    const [boss, laptop, phone] = [await signIn(hub, ada()), await signIn(hub, bo), await signIn(hub, bo)];
    const listed = async (token) => (await as(token, "GET", "/v1/sessions")).body.sessions;
    const own = await listed(laptop);
    expect(own.map(({ person }) => person)).toEqual(["bo@example.com", "bo@example.com"]);
    const { id } = (await listed(boss)).find(({ current }) => current);
    for (const path of [`/v1/sessions/${id}`, "/v1/sessions?person=ada%40example.com"])
      expect((await as(laptop, "DELETE", path)).status).toBe(404);
    await as(laptop, "DELETE", `/v1/sessions/${own.find(({ current }) => !current).id}`);
    expect([await statusOf(boss), await statusOf(laptop), await statusOf(phone)]).toEqual([200, 200, 401]);

    const made = (await as(boss, "POST", "/v1/tokens", { name: "spare", role: "admin" })).body.token;
    await as(made, "POST", "/v1/tokens", { name: "spare-2", role: "viewer" });
    const unclaimed = await comeBack(hub, ada());
    const ended = await hub.ok("DELETE", "/v1/sessions?person=ada%40example.com");
    expect(ended).toEqual({ sessions_ended: 1, tokens_left: ["spare", "spare-2"] });
    expect([await statusOf(boss), (await finish(hub, unclaimed)).status]).toEqual([401, 401]);
    const { events } = await hub.ok("GET", "/v1/events?actor=ada%40example.com");
    expect(events).toMatchObject([{ kind: "session.begun" }, { kind: "token.created", level: "warn" }]);
  });

  test("a stream ends when its session loses the role for it, is revoked, or expires", async () => {
    await shopOnNode();
    const token = await signIn(hub, ada());
    const demoted = await follow(token);
    expect(demoted.actor).toBe("ada@example.com");
    await allow("ops", { role: "operator", replace: true });
    expect(await demoted.end()).toContain("ada@example.com is no longer admin.");

    const [revoked, expiring] = [await follow(token), await follow(await signIn(hub, ada()))];
    await set({ session_s: 60 });
    await as(token, "DELETE", "/v1/sessions/current");
    expect(await revoked.end()).toContain("This session has ended.");
    hub.advance(61_000);
    // In place of the stream's own look, which comes every few seconds.
    hub.hub.bus.deliver("revoked");
    expect(await expiring.end()).toContain("The session of ada@example.com expired");
  });

  test("they end for good with their rule, their environment, or their group at the provider", async () => {
    const first = await signIn(hub, ada());
    expect(await hub.ok("DELETE", "/v1/sign-in/rules?kind=group&name=ops")).toMatchObject({ sessions_ended: 1 });
    await hub.ok("POST", "/v1/envs", { env_id: "trial" });
    await allow("ops", { role: "admin", envs: ["trial"] });
    const second = await signIn(hub, ada());
    await hub.ok("DELETE", "/v1/envs/trial");
    expect((await hub.ok("GET", "/v1/sign-in/provider")).rules).toEqual([]);
    await allow("ops", { role: "admin" });
    const third = await signIn(hub, ada());
    await trySignIn(hub, provider.add("ada", { groups: [] }));
    const fourth = await signIn(hub, ada());
    expect(await Promise.all([first, second, third, fourth].map((one) => statusOf(one)))).toEqual([401, 401, 401, 200]);
  });

  test("a person's 21st ends their oldest, and a hub takes no more than its limit", async () => {
    const oldest = await signIn(hub, ada());
    const row = await hub.hub.db.selectFrom("sessions").selectAll().executeTakeFirstOrThrow();
    const more = Array.from({ length: 19 }, (_, n) => ({
      ...row,
      id: `${n}`,
      hash: `${n}`,
      created_at: row.created_at + 1,
    }));
    await hub.hub.write([], (tx) => tx.db.insertInto("sessions").values(more).execute());
    await signIn(hub, ada());
    expect(await statusOf(oldest)).toBe(401);
    await signIn(hub, provider.add("bo", { groups: ["ops"] }));
    expect(await trySignIn(hub, provider.add("cy", { groups: ["ops"] }))).toMatchObject({ code: "TOO_LARGE" });
    expect((await hub.ok("GET", "/v1/sessions")).sessions).toHaveLength(21);
  });

  test("a backup gives away no secret and brings no session back, and an admin can sign in to review it", async () => {
    const token = await signIn(hub, ada());
    const { bytes } = await hub.call("POST", "/v1/backup", {});
    const shown = JSON.stringify([await hub.ok("GET", "/v1/sign-in/provider"), await hub.ok("GET", "/v1/events")]);
    for (const secret of ["s3cret", token])
      expect([bytes.includes(secret), shown.includes(secret)]).toEqual([false, false]);
    const [file, dataDir] = [join(tempDir(), "hub.backup"), join(tempDir(), "hub")];
    writeFileSync(file, bytes);
    await restoreBackup(file, { dataDir }, systemClock, silentLog);
    hub = await open({ dataDir });

    expect(await statusOf(token)).toBe(401);
    const anew = await signIn(hub, ada());
    expect((await as(anew, "GET", "/v1/restore")).body.notes.join()).toContain("gives roles to the group ops");
    expect((await as(anew, "DELETE", "/v1/sign-in/rules?kind=group&name=ops")).status).toBe(200);
  });
});
