import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { connect } from "node:net";
import { afterEach, describe, expect, onTestFinished, test } from "vitest";
import WebSocket from "ws";
import { Secret } from "../../src/core/secret.ts";
import { undiciHttp } from "../../src/platform/http/undici.ts";
import { operatorClient } from "../../src/platform/hub/operator.ts";
import { takeTask, taskApi } from "../../src/protocol/routes/tasks.ts";
import { freePort, until } from "../lab/index.ts";
import { startProvider } from "../lab/provider.ts";
import { addNode, bundleOf, publish, stackPath } from "./fleet.ts";
import { type OpenTestHub, onBothDatabases, openTestHub, type TestHub } from "./harness.ts";
import * as steps from "./sign-in/steps.ts";

const HOST = { supports: ["specs", "tasks"] };
const EXEC = { kind: "exec", stack: "shop", service: "web", command: ["sh", "-c", "echo hi"] };
const next = async (channel) => JSON.parse((await channel.receive()) ?? "null");

function clientOf(url: string, token: string, proxy?: string) {
  const http = undiciHttp({});
  onTestFinished(() => http.close());
  return operatorClient(http, { name: "hub", unreachable: "HUB_UNAVAILABLE", proxy }, url, new Secret(token));
}

/** A hub with `shop` on the node `a`. The test plays both the operator and the node. */
async function sceneOn(open: OpenTestHub, { host = HOST, files = {} } = {}) {
  const hub = await open({ listen: true });
  const node = await addNode(hub, "a");
  await publish(hub, await bundleOf("1", files));
  await node.checkin({ host });
  const named = async (on: TestHub = hub) =>
    (await on.ok("POST", "/v1/agent/checkin", node.checkinBody({ host }), { token: node.token })).tasks ?? [];
  const scene = {
    hub,
    node,
    named,
    token: async (name: string, limits: object) => (await hub.ok("POST", "/v1/tokens", { name, ...limits })).token,
    async ask(task, { token = hub.adminToken, url = hub.url, proxy = undefined, ...more } = {}) {
      const input = { params: { env: "default", stack: "shop" }, query: { node: "a" } };
      const channel = await clientOf(url, token, proxy).stream(taskApi[more.route ?? task.kind], input);
      await channel.send(JSON.stringify({ task, timeout_s: more.timeout_s, ...more.conditions }));
      return channel;
    },
    id: (on?: TestHub) => until(async () => (await named(on))[0]),
    take: (id: string, { url = hub.url, token = node.token, proxy = undefined } = {}) =>
      clientOf(url, token, proxy).stream(takeTask, { params: { id } }),
    /** Both ends of a task that has begun. */
    async begin(task, { on = hub, asCaller = {}, asNode = {} } = {}) {
      const caller = await scene.ask(task, asCaller);
      const taken = await scene.take(await scene.id(on), { url: on.url, ...asNode });
      expect(await next(caller)).toEqual({ type: "ready" });
      await caller.send('{"type":"go"}');
      return { caller, taken, start: await next(taken) };
    },
  };
  return scene;
}

async function transfer(from, to, count: number) {
  const [sent, got] = [createHash("sha256"), createHash("sha256")];
  const sending = (async () => {
    for (let at = 0; at < count; at++) {
      const frame = randomBytes(1 + ((at * 7919) % 65_536));
      sent.update(frame);
      await from.send(frame);
    }
    await from.send("done");
  })();
  for (let frame = await to.receive(); frame !== "done"; frame = await to.receive()) got.update(frame);
  await sending;
  expect(got.digest("hex")).toBe(sent.digest("hex"));
}

onBothDatabases("tasks", (open, dialect) => {
  /** With `apart`, the node dials another hub than the operator has. */
  async function sceneWith(apart: boolean) {
    const scene = await sceneOn(open);
    return { ...scene, on: apart ? await open({ ...scene.hub.same, listen: true }) : scene.hub };
  }

  if (dialect === "postgres") {
    test("two hubs share the steps of a sign-in, and a session that ends on one ends its task on the other", async () => {
      const { hub, on, begin } = await sceneWith(true);
      const provider = await startProvider(hub.url);
      onTestFinished(() => provider.stop());
      const settings = { ...provider.settings, dashboard_url: hub.url };
      await hub.ok("PUT", "/v1/sign-in/provider", settings);
      const rights = { role: "deployer", envs: ["default"], stacks: ["shop"] };
      await hub.ok("POST", "/v1/sign-in/rules", { kind: "group", name: "devs", ...rights });
      const { url, secret } = await steps.begin(hub);
      const { code } = await steps.bringBack(on, await provider.add("ada", { groups: ["devs"] }).visit(url));
      const both = await Promise.all([hub, on].map((one) => steps.finish(one, { code, secret })));
      expect(both.map(({ status }) => status).sort()).toEqual([200, 401]);
      const { token } = both.find(({ status }) => status === 200).body;
      await on.ok("PUT", "/v1/sign-in/provider", { ...settings, session_s: 30 * 86_400 });
      const { caller, taken, start } = await begin(EXEC, { on, asCaller: { token, url: on.url } });
      expect(start).toMatchObject({ actor: "ada@example.com", privileged: false, stacks: ["shop"] });
      expect((await on.ok("GET", "/v1/events", undefined, { token })).events.at(-1).actor).toBe("ada@example.com");

      await hub.ok("DELETE", "/v1/sessions?person=ada%40example.com");

      expect(await caller.receive()).toContain("This session has ended.");
      expect(await taken.receive()).toBeUndefined();
    });
  }

  describe.each(dialect === "postgres" ? [["two hubs", true]] : [["one hub", false]])("through %s", (_, apart) => {
    test("a task wakes the node's long poll, carries bytes both ways, and leaves nothing behind", async () => {
      const { hub, node, on, ask, take } = await sceneWith(apart);
      const poll = (extra) => on.ok("POST", "/v1/agent/checkin", node.checkinBody({ host: HOST, ...extra }), node);
      const waiting = poll({ wait_s: 50, cursor: (await poll({})).cursor });
      const caller = await ask(EXEC);
      const taken = await take((await waiting).tasks[0], { url: on.url });
      expect(await next(caller)).toEqual({ type: "ready" });
      await caller.send('{"type":"go"}');
      expect(await next(taken)).toEqual({ task: EXEC, actor: "admin", privileged: true, stacks: [] });

      await Promise.all([transfer(caller, taken, 100), transfer(taken, caller, 100)]);
      caller.close();

      expect(await taken.receive()).toBeUndefined();
      await until(async () => (await hub.hub.db.selectFrom("tasks").selectAll().execute()).length === 0);
      const { events } = await hub.ok("GET", "/v1/events");
      expect(events.filter(({ kind }) => kind === "task.requested")).toMatchObject([
        { actor: "admin", node_id: "a", stack: "shop", detail: "exec shop web -- sh -c 'echo hi'" },
      ]);
    });

    test("a task that is sent twice runs once, and one for a version that has been replaced not at all", async () => {
      const { hub, on, ask, named } = await sceneWith(apart);
      const restart = { kind: "restart", stack: "shop" };
      const conditions = { once: "one-click", if_version: (await hub.ok("GET", stackPath())).version };

      const both = await Promise.all([hub, on].map(({ url }) => ask(restart, { url, conditions })));

      expect(await Promise.race(both.map(next))).toMatchObject({ failure: { code: "STALE" } });
      expect(await until(async () => (await named()).length)).toBe(1);
      await hub.ok("POST", `${stackPath()}/freeze`);
      const late = await ask(restart, { conditions: { ...conditions, once: "another" } });
      expect(await next(late)).toMatchObject({ failure: { code: "STALE" } });
      for (const channel of both) channel.close();
    });

    test("a reader that stops holds the writer up, and loses nothing", async () => {
      const { on, begin } = await sceneWith(apart);
      const { caller, taken } = await begin(EXEC, { on });
      const frame = Buffer.alloc(2 ** 18, 1);
      const frames = 256;
      let sent = 0;
      const sending = (async () => {
        for (; sent < frames; sent++) await taken.send(frame);
      })();

      // Each of these crosses the hubs the other way, so they have had every chance to take more.
      for (let still = 0; still < 20; ) {
        const before = sent;
        await caller.send("ping");
        await taken.receive();
        still = sent === before ? still + 1 : 0;
      }

      expect(sent).toBeLessThan(frames * 0.75);
      for (let got = 0; got < frames; got++) expect((await caller.receive()).length).toBe(frame.length);
      await sending;
    });

    test("a task is given out once, and only to its own node", async () => {
      const { hub, on, ask, id, take, named } = await sceneWith(apart);
      const other = await addNode(hub, "b");
      const caller = await ask(EXEC);
      const task = await id(on);

      expect(await (await take(task, { url: on.url, token: other.token })).receive()).toBeUndefined();
      const both = await Promise.all([take(task, { url: on.url }), take(task)]);
      await next(caller);
      await caller.send('{"type":"go"}');

      const firsts = await Promise.all(both.map((channel) => channel.receive()));
      expect(firsts.filter((first) => first !== undefined)).toHaveLength(1);
      await until(async () => (await named(on)).length === 0);
    });

    test.each(["before", "after"])("a task whose caller goes %s the node dials is never begun", async (when) => {
      const { on, ask, id, take, named } = await sceneWith(apart);
      const caller = await ask(EXEC);
      const task = await id(on);
      if (when === "before") {
        caller.close();
        await until(async () => (await named(on)).length === 0);
      }
      const taken = await take(task, { url: on.url });
      if (when === "after") await next(caller).then(caller.close);

      expect(await taken.receive()).toBeUndefined();
    });

    test("revoking a token ends its streams at both ends", async () => {
      const { on, token, begin } = await sceneWith(apart);
      const asCaller = { token: await token("ann", { role: "deployer" }) };
      const { caller, taken } = await begin(EXEC, { on, asCaller });

      await on.ok("DELETE", "/v1/tokens/ann");

      expect((await next(caller)).failure).toMatchObject({
        code: "UNAUTHENTICATED",
        detail: expect.stringMatching(/ann was revoked/),
      });
      expect(await taken.receive()).toBeUndefined();
    });

    test("the caller gets all that a node sent before its stream broke, and then the reason", async () => {
      const { on, begin } = await sceneWith(apart);
      const { caller, taken } = await begin(EXEC, { on });

      await taken.send(Buffer.from("last words"));
      taken.close();

      expect(String(await caller.receive())).toBe("last words");
      expect((await next(caller)).failure.code).toBe("NODE_UNAVAILABLE");
    });
  });
});

describe("tasks", () => {
  const opened: TestHub[] = [];
  const open: OpenTestHub = async (options) => opened[opened.push(await openTestHub(options)) - 1];
  afterEach(() => Promise.all(opened.splice(0).map((hub) => hub.close())));
  const refusal = async (asked) => (await next(await asked)).failure;

  test("an agent that takes no tasks is named, and so is a node that is offline", async () => {
    const { hub, ask } = await sceneOn(open, { host: { supports: [] } });
    await expect(ask(EXEC)).rejects.toMatchObject({
      code: "AGENT_TOO_OLD",
      message: expect.stringMatching(/agent on a \(version 1\)/),
    });
    hub.advance(3_600_000);
    await expect(ask(EXEC)).rejects.toMatchObject({ code: "NODE_UNAVAILABLE", message: "a is offline." });
  });

  test("the caller is told of a timer node, and of a deadline that has passed", async () => {
    const { ask, named } = await sceneOn(open, { host: { ...HOST, interval_s: 60 } });
    const caller = await ask(EXEC, { timeout_s: 0.5 });

    expect((await next(caller)).text).toContain("next tick");
    const { failure } = await next(caller);
    expect([failure.code, JSON.stringify(failure)]).toEqual(["WAIT_TIMEOUT", expect.stringContaining("was not run")]);
    await until(async () => (await named()).length === 0);
  });

  describe("that the hub sees through on several nodes", () => {
    const RESTART = { kind: "restart", stack: "shop" };

    async function restartOnThree() {
      const scene = await sceneOn(open);
      const nodes = { a: scene.node, b: await addNode(scene.hub, "b"), c: await addNode(scene.hub, "c") };
      const named = async (id: string) => (await nodes[id].checkin({ host: HOST })).tasks ?? [];
      for (const id of ["b", "c"]) await named(id);
      const caller = await scene.ask(RESTART, { conditions: { nodes: ["a", "b", "c"] } });
      const begun = async (id: string) => {
        const taken = await scene.take(await until(async () => (await named(id))[0]), { token: nodes[id].token });
        expect(await next(taken)).toMatchObject({ task: RESTART });
        return taken;
      };
      const endings = (count: number) =>
        until(async () => {
          const { events } = await scene.hub.ok("GET", "/v1/events?kinds=task.done,task.failed");
          return events.length === count && events.map(({ node_id, kind, detail }) => `${node_id} ${kind} ${detail}`);
        });
      return { ...scene, caller, named, begun, endings };
    }

    test("a restart goes on in turns after its caller has gone, and ends at the first node that fails", async () => {
      const { caller, named, begun, endings } = await restartOnThree();
      const first = await begun("a");
      caller.close();
      expect(await named("b")).toEqual([]);

      await first.send(JSON.stringify({ type: "end", result: { code: null, detail: "Restarted web." } }));
      await (await begun("b")).send(
        JSON.stringify({ type: "end", result: { code: "UNHEALTHY", detail: "web died." } }),
      );

      expect(await endings(2)).toEqual([
        "a task.done restart shop: Restarted web.",
        "b task.failed restart shop: web died. Left alone: c.",
      ]);
      expect(await named("c")).toEqual([]);
    });

    test("its caller can stop it, and no command can be left running that way", async () => {
      const { caller, ask, begun } = await restartOnThree();
      const first = await begun("a");

      await caller.send('{"type":"stop"}');

      expect(await first.receive()).toBeUndefined();
      const told = [];
      while (told.at(-1)?.type !== "end") told.push(await next(caller));
      expect(told.map(({ node, state }) => `${node} ${state}`).slice(0, -1)).toEqual([
        "a working",
        "a stopped",
        "b skipped",
        "c skipped",
      ]);
      expect(await refusal(ask(EXEC, { conditions: { nodes: ["a"] } }))).toMatchObject({ code: "INPUT_INVALID" });
    });
  });

  test("a node that comes too late does not get the task", async () => {
    const { hub, ask, id, take } = await sceneOn(open);
    await ask(EXEC);
    const task = await id();
    hub.advance(31_000);

    expect(await (await take(task)).receive()).toBeUndefined();
  });

  test("a route's role cannot be used for another task, another stack or a stop", async () => {
    const { ask, token, named } = await sceneOn(open);
    const as = { token: await token("oncall", { role: "operator", stacks: ["shop"] }) };

    expect((await refusal(ask(EXEC, { ...as, route: "logs" }))).code).toBe("INPUT_INVALID");
    expect((await refusal(ask({ kind: "logs", stack: "blog" }, as))).code).toBe("INPUT_INVALID");
    expect((await refusal(ask({ kind: "logs", stack: "shop", lines: -1 }, as))).detail).toContain("task.lines");
    expect((await refusal(ask({ kind: "pause", stack: "shop", stop: true }, as))).detail).toContain("role deployer");
    expect(await named()).toEqual([]);
  });

  test("the node is told what a limited token may see", async () => {
    const { begin, token } = await sceneOn(open);
    const asCaller = { token: await token("team", { role: "viewer", stacks: ["shop"] }) };

    expect((await begin({ kind: "status" }, { asCaller })).start).toMatchObject({ stacks: ["shop"] });
  });

  test("a command in a privileged stack needs a privileged token", async () => {
    const { ask, begin, token } = await sceneOn(open, { files: { "tugd.yaml": "allow_privileged: true\n" } });

    const refused = await refusal(ask(EXEC, { token: await token("ci", { role: "deployer" }) }));
    const asCaller = { token: await token("root", { role: "deployer", privileged: true }) };

    expect(refused).toMatchObject({ code: "FORBIDDEN", remedy: expect.stringMatching(/--privileged/) });
    expect((await begin(EXEC, { asCaller })).start.privileged).toBe(true);
  });

  test("revoking a node, or stopping the hub, ends a stream with the reason", async () => {
    const [first, second] = [await sceneOn(open), await sceneOn(open)];
    const [revoked, stopped] = [await first.begin(EXEC), await second.begin(EXEC)];

    await first.hub.ok("POST", "/v1/nodes/a/revoke");
    second.hub.hub.beginStop();

    expect((await next(revoked.caller)).failure.detail).toBe("a was revoked.");
    expect((await next(stopped.caller)).failure.code).toBe("HUB_UNAVAILABLE");
  });

  /** Tunnels for CONNECT, and stands before the hub for all else. */
  async function startProxy(hub: TestHub, passesUpgrades = true) {
    const port = Number(new URL(hub.url).port);
    const seen: string[] = [];
    const sockets = new Set();
    const join = (socket, first: string, greeting = "") => {
      const onward = connect(port, "127.0.0.1");
      for (const end of [socket, onward]) sockets.add(end.on("error", () => undefined));
      onward.write(first);
      socket.write(greeting);
      socket.pipe(onward).pipe(socket);
    };
    const server = createServer(({ url: path, headers: { upgrade, connection, ...headers } }, response) => {
      const answered = (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers));
      request({ host: "127.0.0.1", port, path, headers, agent: false }, answered).end();
    }).on("connect", (_, socket) => {
      seen.push("tunnel");
      join(socket, "", "HTTP/1.1 200 OK\r\n\r\n");
    });
    if (passesUpgrades) {
      server.on("upgrade", ({ url, headers }, socket) => {
        seen.push("upgrade");
        const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
        join(socket, `GET ${url.replace(/^\/tugd/, "")} HTTP/1.1\r\n${lines.join("")}\r\n`);
      });
    }
    const own = await freePort();
    await new Promise((resolve) => server.listen(own, "127.0.0.1", resolve));
    onTestFinished(() => {
      for (const socket of sockets) socket.destroy();
      server.close().closeAllConnections();
    });
    return { url: `http://127.0.0.1:${own}`, seen };
  }

  test("a task passes an HTTP proxy and a reverse proxy", async () => {
    const { hub, begin } = await sceneOn(open);
    const { url, seen } = await startProxy(hub);

    const { caller, taken } = await begin(EXEC, { asCaller: { url: `${url}/tugd` }, asNode: { proxy: url } });

    await transfer(taken, caller, 10);
    expect(seen).toEqual(["upgrade", "tunnel"]);
  });

  test("a reverse proxy that passes no WebSockets is named", async () => {
    const { hub, ask } = await sceneOn(open);
    const { url } = await startProxy(hub, false);

    await expect(ask(EXEC, { url })).rejects.toMatchObject({ remedy: expect.stringContaining("reverse proxy") });
  });

  test("a request that offers HTTP/2 is answered as usual, with its body", async () => {
    const hub = await open({ listen: true });
    const headers = { authorization: `Bearer ${hub.adminToken}`, connection: "Upgrade", upgrade: "h2c" };

    const status = await new Promise((resolve, reject) =>
      request(`${hub.url}/v1/envs`, { method: "POST", headers, agent: false }, (reply) =>
        resolve(reply.resume().statusCode),
      )
        .on("error", reject)
        .end('{"env_id":"new"}'),
    );

    expect(status).toBe(200);
  });
});

test("a command that only looks is an event too", async () => {
  const { hub, ask, id } = await sceneOn(openTestHub);
  onTestFinished(() => hub.close());

  await ask({ kind: "snapshot-list", stack: "shop" });
  await id();

  expect((await hub.ok("GET", "/v1/events")).events.at(-1)).toMatchObject({ kind: "task.requested", actor: "admin" });
});

test("a page opens a stream with its token in the first message, and only a page of the hub's own", async () => {
  const { hub, id, take, token } = await sceneOn(openTestHub);
  onTestFinished(hub.close);
  const dial = (origin?: string) =>
    new WebSocket(`${hub.url}${stackPath()}/tasks/exec?node=a`, "tugd.browser", { origin });
  const ask = async (bearer: string) => {
    const socket = dial(hub.url);
    await once(socket, "open");
    socket.send(JSON.stringify({ authorization: `Bearer ${bearer}` }));
    socket.send(JSON.stringify({ task: EXEC }));
    return JSON.parse(String((await once(socket, "message"))[0]));
  };

  for (const origin of ["https://elsewhere.example", "null", undefined])
    await expect(once(dial(origin), "open")).rejects.toThrow("403");
  expect(await ask("tugd_op_unknown")).toMatchObject({ failure: { code: "UNAUTHENTICATED" } });
  expect(await ask(await token("oncall", { role: "operator" }))).toMatchObject({ failure: { code: "FORBIDDEN" } });
  const asked = ask(hub.adminToken);
  await take(await id());
  expect(await asked).toEqual({ type: "ready" });
});
