import { expect } from "vitest";
import { traefikImage } from "../lab/web/web.ts";
import { healthcheck, type Story, scenario, script } from "../sim/scenario/index.ts";

const alone = { enrolled: false };
const PORT = 8080;
const onNetwork = { network_mode: undefined, networks: { default: null } };
const published = { ports: [{ target: 80, published: String(PORT), protocol: "tcp" }] };

function web(version: string, { runs = "httpd; sleep infinity", environment = {}, ...more } = {}) {
  const variables = { VERSION: version, READY_AFTER: "2s", ...environment };
  return script(runs, { ...onNetwork, ...published, restart: "always", environment: variables, ...more });
}

const db = (version: string, more = {}) =>
  web(version, { runs: "listen; sleep infinity", volumes: ["./data:/data"], ...more });
const proxy = web("proxy", { ports: [], expose: ["80"], depends_on: { web: { condition: "service_started" } } });
const site = (services: object, manifest = {}) => ({ services, manifest: { settle_s: 3, ...manifest } });

/** Connects every 20 ms: from outside, and from the proxy by name and by the address that it has now. */
function watchClients({ node, world }: Story, service = "web") {
  const { wires } = node.dockerd;
  const [remembered] = wires.lookUp(service);
  const seen = { outside: [], byName: [], remembered: [] };
  const note = (list: string[], answer: string) => list.at(-1) === answer || list.push(answer);
  const look = () => {
    const stray = wires.strayRule();
    if (stray) world.violate("rules", stray);
    note(seen.outside, wires.fromOutside(PORT));
    const client = wires.running.find((box) => box.service === "proxy" && !box.oneOff);
    if (client) {
      const answers = wires.lookUp(service).map((address) => wires.fromContainer(client, address));
      note(seen.byName, [...new Set(answers)].join() || "unknown name");
      note(seen.remembered, wires.fromContainer(client, remembered));
    }
    cancel = world.scheduler.after(20, look);
  };
  let cancel = world.scheduler.after(0, look);
  return () => {
    cancel();
    return seen;
  };
}

const everywhere = (...answers: string[]) => ({ outside: answers, byName: answers, remembered: answers });
const expectNothingLeft = ({ node }: Story) => expect(node.dockerd.wires.leftOver()).toEqual([]);

scenario(
  "a web service is swapped: every client goes from the old version straight to the new",
  async (story) => {
    const { node } = story;
    await node.apply(site({ web: web("1"), proxy }));
    const clients = watchClients(story);

    expect(await node.apply(site({ web: web("2"), proxy }))).toMatchObject({ result: "applied" });

    expect(clients()).toEqual(everywhere("1", "2"));
    expect([node.count("proxy"), node.dockerd.wires.helpers.size]).toEqual([1, 0]);
    expectNothingLeft(story);
  },
  alone,
);

scenario(
  "a service that nothing can reach is replaced with one look at its network, and no other work for a swap",
  async ({ node }) => {
    const calls: string[] = [];
    const toolsOf = node.toolsOf.bind(node);
    node.toolsOf = (process) => {
      const tools = toolsOf(process);
      const noting = Object.entries(tools.engine).map(([name, call]) => [
        name,
        (...args) => calls.push(name) && call(...args),
      ]);
      return { ...tools, engine: Object.fromEntries(noting) };
    };
    const callsOfChange = async (stack: string, more: object) => {
      await node.apply(site({ web: web("1", { ports: [], ...more }) }, { stack }));
      calls.length = 0;
      await node.apply(site({ web: web("2", { ports: [], ...more }) }, { stack }));
      return calls.toSorted();
    };

    const withoutNetwork = await callsOfChange("unplugged", { network_mode: "none", networks: undefined });

    expect(await callsOfChange("alone", {})).toEqual([...withoutNetwork, "network"].sort());
  },
  alone,
);

scenario(
  "a service that exposes nothing refuses nobody once another stack's proxy has joined its network",
  async (story) => {
    const { node } = story;
    const hidden = (version: string) => site({ web: web(version, { ports: [] }) });
    await node.apply(hidden("1"));
    await node.apply(site({ proxy: web("proxy") }, { stack: "front" }));
    const clients = watchClients(story);

    await node.apply(hidden("2"));

    expect(clients().remembered).not.toContain("refused");
    expectNothingLeft(story);
  },
  alone,
);

scenario(
  "the spare serves until the new container has settled, since that may listen before it is ready",
  async ({ node, when, world }) => {
    await node.apply(site({ web: web("1") }));
    let seen = {};
    const look = () => (seen = { moved: [...node.dockerd.wires.rules.values()][0]?.ports?.length });
    when(/engine: start shop-web-1 2/, () => world.scheduler.after(55_000, look));

    expect(await node.apply(site({ web: web("2") }, { settle_s: 60 }))).toMatchObject({ result: "applied" });

    expect(seen).toEqual({ moved: 1 });
  },
  alone,
);

for (const [version, waits] of Object.entries({ "of no known version": true, "v2.11.2": false, "v3.4.0": false })) {
  scenario(
    `a swap ${waits ? "waits" : "need not wait"} for Traefik ${version} to forget the placeholder`,
    async (story) => {
      const { node, when, world } = story;
      const labels = { "traefik.http.services.web.loadbalancer.server.port": "80" };
      const routed = (own: string) =>
        site({ web: web(own, { labels }), proxy: { ...proxy, ...traefikImage(version) } });
      await node.apply(routed("1"));
      let goneMs = 0;
      when(/engine: die shop-web-placeholder/, () => (goneMs = world.nowMs));

      await node.apply(routed("2"));

      expect([goneMs > 0, world.nowMs - goneMs > 2000]).toEqual([true, waits]);
      expectNothingLeft(story);
    },
    alone,
  );
}

scenario(
  "a proxy that finds a spare by its variables is refused there until the spare has proved itself",
  async (story) => {
    const { node, when, world } = story;
    const { wires } = node.dockerd;
    const found = (version: string) => site({ web: web(version, { environment: { VIRTUAL_HOST: "shop" } }), proxy });
    await node.apply(found("1"));
    const answers = [];
    const call = () => {
      const [address] = node.container("web-spare", "tugd-spare-shop").attachments[0].addresses;
      answers.push([wires.listens(wires.at(address)), wires.fromContainer(node.container("proxy"), address)]);
    };
    when(/engine: start shop-web-spare/, () => world.scheduler.after(2500, call));
    when(/engine: die shop-web-1/, call);
    const clients = watchClients(story);

    await node.apply(found("2"));

    expect(answers).toEqual([
      [true, "refused"],
      [true, "2"],
    ]);
    expect(clients()).toEqual(everywhere("1", "2"));
    expectNothingLeft(story);
  },
  alone,
);

for (const [way, service] of Object.entries({ swapped: web, held: db })) {
  scenario(
    `Traefik always has a way to a ${way} service, though the engine's health check comes minutes after tugd's own`,
    async (story) => {
      const { node, world, wait } = story;
      const { wires } = node.dockerd;
      const routed = { labels: { "traefik.enable": "true" }, healthcheck: healthcheck(true, { interval: "2m" }) };
      await node.apply(site({ web: service("1", routed), proxy }));
      await wait("3m");
      const answers = new Set<string>();
      // It takes what the engine calls healthy, and is 2 s behind.
      const look = () => {
        const isRouted = ({ labels, health }) => labels["traefik.enable"] === "true" && health !== "starting";
        const servers = wires.running.filter(isRouted).map(({ attachments }) => attachments[0].addresses[0]);
        world.scheduler.after(2000, () => {
          for (const to of servers) answers.add(wires.fromContainer(node.container("proxy"), to));
          if (servers.length === 0) answers.add("404");
        });
        cancel = world.scheduler.after(250, look);
      };
      let cancel = world.scheduler.after(0, look);
      await wait("3s");

      expect(await node.apply(site({ web: service("2", routed), proxy }))).toMatchObject({ result: "applied" });

      await wait("3s");
      cancel();
      expect([...answers].filter((answer) => answer !== "held")).toEqual(["1", "2"]);
      expectNothingLeft(story);
    },
    alone,
  );
}

scenario(
  "the placeholder starts beside the spare, but has no name or address until the spare has proved itself",
  async ({ node, when }) => {
    await node.apply(site({ web: web("1"), proxy }));
    const homes = node.dockerd.wires.lookUp("web");
    let seen = [];
    when(/rules: divert/, () => (seen = [node.dockerd.wires.leftOver(), node.dockerd.wires.lookUp("web")]));

    await node.apply(site({ web: web("2"), proxy }));

    expect(seen).toEqual([expect.arrayContaining(["shop-web-placeholder"]), homes]);
  },
  alone,
);

scenario(
  "a sender of UDP that finds the placeholder by the service's name is led to the service",
  async ({ node, when }) => {
    const { wires } = node.dockerd;
    await node.apply(site({ web: web("1"), proxy }));
    const [home] = wires.lookUp("web");
    let seen = {};
    when(/engine: die shop-web-1/, () => (seen = { found: wires.lookUp("web"), rules: [...wires.rules.values()][0] }));

    await node.apply(site({ web: web("2"), proxy }));

    expect(seen.rules.datagrams).toEqual([{ from: seen.found.find((address) => address !== home), to: home }]);
  },
  alone,
);

scenario(
  "it keeps its address though lower ones are free",
  async (story) => {
    const { node } = story;
    const gone = { a: web("a", { ports: [] }), b: web("b", { ports: [] }), c: web("c", { ports: [] }) };
    await node.apply(site({ ...gone, web: web("1"), proxy }));
    await node.apply(site({ web: web("1"), proxy }));
    const clients = watchClients(story);

    await node.apply(site({ web: web("2"), proxy }));
    expect(clients()).toEqual(everywhere("1", "2"));

    const addresses = node.dockerd.wires.lookUp("web");
    node.destroy("web");
    expect(await node.tick()).toMatchObject({ result: "applied" });
    expect([node.dockerd.wires.lookUp("web"), node.count("proxy")]).toEqual([addresses, 1]);
    expectNothingLeft(story);
  },
  alone,
);

scenario(
  "a proxy is restarted when a repaired service could not get its address back",
  async (story) => {
    const { node } = story;
    await node.apply(site({ web: web("1"), proxy }));
    node.destroy("web");
    await node.apply({ services: { squatter: web("x", { ports: [] }) }, manifest: { stack: "other" } });

    expect(await node.tick()).toMatchObject({ result: "applied" });

    expect(node.container("proxy").startedAtMs).toBeGreaterThan(node.container("web").startedAtMs);
    expectNothingLeft(story);
  },
  alone,
);

for (const [what, broken] of Object.entries({
  crashes: { runs: "exit 1" },
  "never listens": { runs: "sleep infinity" },
  "never gets healthy": { healthcheck: healthcheck(false) },
})) {
  for (const auto_rollback of [true, false]) {
    scenario(
      `a release that ${what} meets no client, and the old container is never touched (auto_rollback: ${auto_rollback})`,
      async (story) => {
        const { node, wait } = story;
        await node.apply(site({ web: web("1"), proxy }));
        const [clients, ids, { sha }] = [watchClients(story), node.ids(), await node.status()];

        const failed = await node.apply(site({ web: web("2", broken), proxy }, { auto_rollback }));

        expect(failed).toMatchObject({ code: "UNHEALTHY", detail: expect.stringContaining("No request reached it") });
        expect([clients(), node.ids(), node.count("web", "die")]).toEqual([everywhere("1"), ids, 0]);
        await wait("1m");
        expect(await node.tick()).toMatchObject({ runningSha: sha });
        expectNothingLeft(story);
      },
      alone,
    );
  }
}

scenario(
  "a release whose page under `verify` is broken meets no client",
  async (story) => {
    const { node } = story;
    const manifest = { verify: [{ service: "web" }], healthy_timeout_s: 10 };
    await node.apply(site({ web: web("1"), proxy }, manifest));
    const clients = watchClients(story);

    const failed = await node.apply(site({ web: web("2", { environment: { STATUS: "500" } }), proxy }, manifest));

    expect([failed.detail, clients()]).toEqual([expect.stringContaining("with 500"), everywhere("1")]);
  },
  alone,
);

for (const [what, SIDE_PORT, ports] of [
  ["gets no client until it listens on the old container's other ports too", "9000", [80, 9000]],
  ["that has given up one of them is swapped in all the same", "", [80]],
] as const) {
  scenario(
    `a spare ${what}`,
    async ({ node, when, wait }) => {
      await node.apply(site({ web: web("1", { environment: { SIDE_PORT: "9000" } }) }));
      await wait("10s");
      let seen = [];
      when(/rules: divert/, () => (seen = node.dockerd.wires.portsOf(node.container("web-spare", "tugd-spare-shop"))));

      const next = site({ web: web("2", { environment: { SIDE_PORT } }) }, { settle_s: 0, healthy_timeout_s: 14 });

      expect([(await node.apply(next)).result, seen]).toEqual(["applied", ports]);
    },
    alone,
  );
}

scenario("a changed var swaps too", async (story) => {
  const { hub, node } = story;
  await hub.setVars({ V: "1" });
  await hub.publish(site({ web: web("${V}"), proxy }, { vars: ["V"] }));
  await node.tick();
  const clients = watchClients(story);

  await hub.setVars({ V: "2" });
  await node.tick();

  expect(clients()).toEqual(everywhere("1", "2"));
});

scenario(
  "a new service is there before the spare that may need it",
  async ({ node, when }) => {
    await node.apply(site({ web: web("1") }));
    let running = {};
    when(/engine: start shop-web-spare/, () => (running = node.running()));

    await node.apply(site({ web: web("2"), cache: db("new", { ports: [] }) }));

    expect(running).toEqual({ web: "1", cache: "new" });
  },
  alone,
);

scenario(
  "when the container fails though its spare did not, the spare serves until the old release is back",
  async (story) => {
    const { node, when } = story;
    await node.apply(site({ web: web("1"), proxy }));
    const clients = watchClients(story);
    when(/engine: start shop-web-1 2/, () => node.dockerd.kill(node.container("web")));

    expect(await node.apply(site({ web: web("2"), proxy }))).toMatchObject({ code: "UNHEALTHY" });
    await story.wait("1s");

    expect(clients()).toEqual(everywhere("1", "2", "1"));
    expectNothingLeft(story);
  },
  alone,
);

scenario(
  "a spare that dies while it serves takes its rules along, and the old container stays",
  async (story) => {
    const { node, when } = story;
    await node.apply(site({ web: web("1") }));
    const [clients, ids] = [watchClients(story), node.ids()];
    node.dockerd.wires.busyUntilMs.set(node.container("web"), story.world.nowMs + 20_000);
    when(/rules: divert/, () => node.dockerd.kill(node.container("web-spare", "tugd-spare-shop")));

    expect(await node.apply(site({ web: web("2") }))).toMatchObject({ code: "UNHEALTHY" });

    expect(clients().outside).not.toContain("refused");
    expect(node.ids()).toEqual(ids);
    expectNothingLeft(story);
  },
  alone,
);

for (const [busyS, drain_s, stopsAfterS] of [
  [20, undefined, 20],
  [3600, 12, 12],
]) {
  scenario(
    `a connection that is in use for ${busyS} s keeps the old container for ${stopsAfterS} s`,
    async ({ node, when, world }) => {
      await node.apply(site({ web: web("1") }));
      const old = node.container("web");
      let divertedMs = 0;
      let stoppedMs = 0;
      when(/rules: divert/, () => {
        divertedMs = world.nowMs;
        node.dockerd.wires.busyUntilMs.set(old, divertedMs + busyS * 1000);
      });
      when(/engine: die shop-web-1 1/, () => (stoppedMs = world.nowMs));

      await node.apply(site({ web: web("2") }, { drain_s }));

      expect(Math.floor((stoppedMs - divertedMs) / 4000) * 4).toBe(stopsAfterS);
    },
    alone,
  );
}

scenario(
  "a spare stays until the clients that its full listen queue has dropped have tried again",
  async ({ node, when, world }) => {
    await node.apply(site({ web: web("1") }));
    let [droppedMs, stoppedMs] = [0, 0];
    when(/engine: die shop-web-1 1/, () => {
      // It happens while the spare drains.
      when(/rules: none/, () =>
        world.scheduler.after(0, () => {
          droppedMs = world.nowMs;
          node.dockerd.wires.dropped.set(node.container("web-spare", "tugd-spare-shop"), 3);
        }),
      );
    });
    when(/engine: die shop-web-spare/, () => (stoppedMs = world.nowMs));

    await node.apply(site({ web: web("2") }));

    expect([droppedMs > 0, stoppedMs - droppedMs > 4000]).toEqual([true, true]);
  },
  alone,
);

for (const [how, version, killed] of [
  ["swaps nothing", site({ web: web("1"), worker: script("sleep infinity") }), false],
  ["is refused", site({ web: web("2", { privileged: true }) }), false],
  ["is killed before it has changed anything", site({ web: web("2") }), true],
] as const) {
  scenario(
    `a deploy that ${how} leaves no helper, though it has started one ahead`,
    async ({ node, world }) => {
      const { helpers } = node.dockerd.wires;
      await node.apply(site({ web: web("1") }));
      let hasStarted = false;
      const look = () => {
        hasStarted = helpers.size > 0;
        if (!hasStarted) world.scheduler.after(1, look);
        else if (killed) node.kill();
      };
      look();

      await node.apply(version);
      if (killed) await node.tick();

      expect([hasStarted, helpers.size, node.running().web]).toEqual([true, 0, "1"]);
    },
    alone,
  );
}

scenario(
  "connections to a database wait for its successor",
  async (story) => {
    const { node } = story;
    await node.apply(site({ web: db("1"), proxy }));
    const clients = watchClients(story);

    await node.apply(site({ web: db("2"), proxy }));

    expect(clients()).toEqual(everywhere("1", "held", "2"));
    expect(node.count("web-spare")).toBe(0);
    expectNothingLeft(story);
  },
  alone,
);

scenario(
  "nothing is held for longer than drain_s, even when tugd is killed",
  async (story) => {
    const { node, when, wait } = story;
    await node.apply(site({ web: db("1") }));
    when(/rules: hold/, () => node.kill());
    await node.apply(site({ web: db("2") }, { drain_s: 5 }));
    expect(node.dockerd.wires.fromOutside(PORT)).toBe("held");

    await wait("6s");

    expect(node.dockerd.wires.fromOutside(PORT)).toBe("1");
  },
  alone,
);

scenario("the published port of a stack on several nodes is never held", async (story) => {
  const { hub, node, addNode } = story;
  await addNode("other");
  await hub.publish(site({ web: db("1"), proxy }));
  await node.tick();
  const clients = watchClients(story);

  await hub.publish(site({ web: db("2"), proxy }));
  await node.tick();

  expect(clients()).toEqual({ ...everywhere("1", "held", "2"), outside: ["1", "refused", "2"] });
});

scenario("a rollback and a rotated secret swap too", async (story) => {
  const { hub, node } = story;
  const version = (name: string) =>
    site({ web: web(name, { environment: { KEY: "${KEY}" } }), proxy }, { secrets: { KEY: { path: "key" } } });
  await hub.setSecret("key", "planted-first");
  await hub.publish(version("1"));
  await node.tick();
  const clients = watchClients(story);

  await hub.publish(version("2"));
  await node.tick();
  await hub.order("rollback");
  await node.tick();
  await hub.setSecret("key", "planted-second");
  await hub.order("refresh");
  await story.wait("2m");
  await node.tick();

  expect(clients()).toEqual(everywhere("1", "2", "1"));
  expect([node.count("web-spare"), node.container("web").environment.KEY]).toEqual([3, "planted-second"]);
});

for (const [lack, change, note] of [
  ["rules", { obstacle: "the host lacks the program ss" }, "web is stopped first: the host lacks the program ss."],
  ["memory", { freeMemoryBytes: 0 }, "while new connections wait: a spare needs 50 MiB of memory, and 0 MiB are free."],
] as const) {
  scenario(
    `a host without ${lack} for a swap replaces the service all the same, and says so`,
    async (story) => {
      const { node } = story;
      await node.apply(site({ web: web("1") }));
      Object.assign(node.dockerd.wires, change);

      const applied = await node.apply(site({ web: web("2") }));

      expect(applied).toMatchObject({ result: "applied", about: { notes: [expect.stringContaining(note)] } });
      expect([node.running(), node.count("web-spare")]).toEqual([{ web: "2" }, 0]);
      expectNothingLeft(story);
    },
    alone,
  );
}

scenario(
  "a stack that is removed in the middle of a swap leaves nothing",
  async (story) => {
    const { node, when } = story;
    await node.apply(site({ web: web("1"), proxy }));
    when(/engine: die shop-web-1/, () => node.kill());
    await node.apply(site({ web: web("2"), proxy }));

    expect(await node.remove()).toMatchObject({ result: "down" });

    expect(node.dockerd.of(undefined)).toEqual([]);
    expectNothingLeft(story);
  },
  alone,
);

for (const fault of ["kill -9", "an engine restart"]) {
  scenario(
    `after ${fault} at any step of a swap, the next tick finishes it`,
    async (story) => {
      const { node, world, wait } = story;
      await node.apply(site({ web: web("0"), proxy }));
      const { onTrace } = world;
      let step = 1;
      for (let isOver = false; !isOver; step++) {
        const clients = watchClients(story);
        let left = step;
        world.onTrace = (who, text) => {
          onTrace(who, text);
          if (!/^(engine|rules): /.test(text) || --left !== 0) return;
          world.scheduler.after(1, () => (fault === "kill -9" ? node.kill() : node.restartEngine()));
        };
        await node.apply(site({ web: web(String(step)), proxy }));
        isOver = left > 0;
        left = -1;
        await wait("10s");

        expect(await node.tick(), `step ${step}`).toMatchObject({ result: "applied" });
        expect(node.running(), `step ${step}`).toEqual({ web: String(step), proxy: "proxy" });
        const seen = clients();
        if (fault === "kill -9") expect(seen, `step ${step}`).toEqual(everywhere(String(step - 1), String(step)));
        expectNothingLeft(story);
      }
      world.onTrace = onTrace;
      expect(step).toBeGreaterThan(18);
    },
    { ...alone, tags: ["slow"] },
  );
}

scenario(
  "a restart goes by a swap too, and restarts a service without clients as it is",
  async (story) => {
    const { node, wait } = story;
    await node.apply(site({ web: web("1"), proxy, worker: script("sleep infinity") }));
    await wait("1m");
    const starts = async () => {
      const read = async ({ engine }) => Promise.all((await engine.containers()).map(({ id }) => engine.inspect(id)));
      return Object.fromEntries((await node.run(read)).map(({ service, startedAtMs }) => [service, startedAtMs]));
    };
    const before = await starts();
    const clients = watchClients(story);

    expect(await node.restart("web")).toMatchObject({ result: "applied", detail: "Restarted web." });

    expect(clients()).toEqual(everywhere("1"));
    expect(await starts()).toEqual({ ...before, web: expect.toSatisfy((at) => at > before.web) });
    expectNothingLeft(story);

    for (let times = 0; times < 4; times++) expect(await node.restart()).toMatchObject({ result: "applied" });

    expect((await starts()).worker).toBeGreaterThan(before.worker);
    // So many restarts are no crash loop.
    expect(await node.tick()).toMatchObject({ result: "applied" });
    expectNothingLeft(story);
  },
  alone,
);
