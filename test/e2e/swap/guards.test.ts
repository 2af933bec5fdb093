import { expect, test } from "vitest";
import { image, oneOf, until } from "../../lab/index.ts";
import { failures, fromContainer, fromNamespace, leftBySwaps, nginx, underLoad, webApp } from "../../lab/web/web.ts";
import { HOST_V6, newSite, onScene, site } from "./fixture.ts";

const rate = 10;

onScene("a swap", oneOf(["26", "28"], "26").at(0), (scene) => {
  const from = (path = "", more = {}) => ({ url: `http://${scene().host.address}:8080/${path}`, rate, ...more });
  const stepOf = (stack) => JSON.parse(stack.read("state.json")).swaps.web?.step;

  test("lets no client meet a release that crashes, finishes a download, and keeps a silent socket until drain_s", async () => {
    const { host, outside } = scene();
    const stack = newSite(host);
    const project = (version: string, FAULT = "") =>
      site({ web: webApp(version, { ports: ["8080:80"], hostname: "web", environment: { FAULT } }) }, { drain_s: 8 });
    await stack.applied(project("1"));
    const load = await underLoad(fromNamespace(outside.spawn, { outside: from() }));
    const { State } = await stack.inspect("web");

    const dryRun = await stack.applied(project("2", "crash"), "--dry-run");
    expect(dryRun.groups[0].services[0].replacement).toEqual({
      way: "swap",
      reason: "it answers HTTP or TLS on port 80",
    });
    await stack.refused("UNHEALTHY", project("2", "crash"));
    expect([(await stack.inspect("web")).State, (await load.sinceLast()).outside]).toMatchObject([
      State,
      { failed: 0, versions: ["1"] },
    ]);

    const socket = await underLoad(fromNamespace(outside.spawn, { socket: from("", { kind: "silent socket" }) }));
    const applying = stack.refused("UNHEALTHY", project("3", "crash-unless-spare"));
    await until(() => stepOf(stack) === "spare");
    const download = await underLoad(
      fromNamespace(host.spawn, { download: from("download/60", { kind: "download" }) }),
    );
    await applying;

    expect(stack.read("stack.log")).toMatch(/Connections to \S+-web-1 still in use after 8 s/);
    const seen = { ...(await load.stop()), ...(await download.stop()) };
    expect([failures(seen), await outside.get(from().url)]).toEqual([{}, expect.stringMatching(/^1 /)]);
    expect((await socket.stop()).socket.slowestMs).toBeGreaterThan(8000);
    expect(await leftBySwaps(host)).toEqual([]);
  });

  test("opens nothing that was closed, and its rules end with the spare though tugd is dead", async () => {
    const { host, outside } = scene();
    const stack = newSite(host);
    const ports = ["8080:80", "8081:80", "127.0.0.1:8090:80"];
    const project = (version: string) => site({ web: webApp(version, { ports }) }, { drain_s: 600 });
    await stack.applied(project("1"));
    const reject = ["-j", "REJECT", "--reject-with", "tcp-reset"];
    await host.exec([
      "iptables",
      "-I",
      "DOCKER-USER",
      "-p",
      "tcp",
      "-m",
      "conntrack",
      "--ctorigdstport",
      "8081",
      ...reject,
    ]);
    await host.exec(["ip6tables", "-I", "INPUT", "-p", "tcp", "--dport", "8081", ...reject]);
    const socket = await underLoad(fromNamespace(outside.spawn, { socket: from("", { kind: "socket" }) }));
    const answers = async (...places: string[]) => {
      const ask = (place: string) => outside.exec(["curl", "-s", "--noproxy", "*", "-m", "3", `http://${place}/`]);
      return (await Promise.all(places.map(ask))).map(({ stdout }) => stdout.split(" ")[0]);
    };

    const apply = host.spawnTugd(stack.write(project("2")), { env: stack.env });
    await until(async () => (await host.get("http://127.0.0.1:8090/")).startsWith("2"));
    await apply.stop("SIGKILL");

    const spare = `${stack.name}-web-spare`;
    const own = (await host.docker(["port", spare])).match(/\d+$/gm);
    const everywhere = (port: string) => [`${host.address}:${port}`, `[${HOST_V6}]:${port}`];
    expect(await answers(...everywhere("8080"))).toEqual(["2", "2"]);
    expect(new Set(await answers(...["8081", "8090", ...own].flatMap(everywhere)))).toEqual(new Set([""]));
    expect((await host.exec(["sh", "-c", "cat /proc/sys/net/ipv4/conf/*/route_localnet"])).stdout).not.toContain("1");

    await host.docker(["kill", spare]);
    await until(async () => !(await leftBySwaps(host)).some((left) => left.startsWith("-A")));
    expect(await answers(...everywhere("8080"))).toEqual(["1", "1"]);

    await socket.stop();
    expect((await stack.tick()).exitCode).toBe(0);
    expect([await answers(...everywhere("8080")), await leftBySwaps(host)]).toEqual([["2", "2"], []]);
  });

  test("takes replicas one at a time and holds a database's clients, each at its old address", async () => {
    const { host, outside } = scene();
    const stack = newSite(host);
    const project = (version: string, more = {}) => {
      const db = webApp(version);
      return site(
        {
          ...more,
          db: { ...db, volumes: [...db.volumes, "data:/data"], ports: ["8082:80"], depends_on: Object.keys(more) },
          web: webApp(version, { scale: 2, depends_on: ["db"] }),
          proxy: nginx("web", { ports: ["8080:80"], depends_on: ["web"] }),
        },
        { drain_s: 120 },
        {
          volumes: { data: {} },
          networks: { default: { enable_ipv6: true, ipam: { config: [{ subnet: "fd78::/64" }] } } },
        },
      );
    };
    await stack.applied(project("1", { gone: webApp("0", { scale: 3 }) }));
    await host.docker(["rm", "-f", ...[1, 2, 3].map((replica) => stack.container("gone", replica))]);
    const places = async () => {
      const names = [stack.container("db"), stack.container("web", 1), stack.container("web", 2)];
      return host.docker(["inspect", "-f", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", ...names]);
    };
    await until(() => outside.get(from().url));
    const load = await underLoad(
      fromNamespace(outside.spawn, { proxied: from(), "db, published": { url: `http://${host.address}:8082/`, rate } }),
      fromContainer(host, `${stack.name}_default`, {
        "db, by name": { url: "http://db/", rate },
        "web, by name": { url: "http://web/", rate },
      }),
    );
    const [before, proxy] = [await places(), (await stack.inspect("proxy")).State];

    await stack.applied(project("2"));

    const seen = await load.stop();
    expect(failures(seen), stack.read("stack.log")).toEqual({});
    for (const [path, { versions }] of Object.entries(seen)) expect(versions, path).toEqual(["1", "2"]);
    expect([await places(), (await stack.inspect("proxy")).State]).toEqual([before, proxy]);
    expect(stack.read("stack.log").match(/Sending new connections for \S+/g)).toHaveLength(2);
    expect(await leftBySwaps(host)).toEqual([]);
  });
});

onScene(
  "a swap with userns-remap",
  "28",
  (scene) => {
    test("fails no request", async () => {
      const { host, outside } = scene();
      const stack = newSite(host);
      const project = (version: string) => {
        const command = ["sh", "-c", `echo ${version} > /tmp/index.html; exec httpd -f -h /tmp`];
        return site({ web: { image, init: true, command, ports: ["8080:80"] } });
      };
      await stack.applied(project("1"));
      const load = await underLoad(
        fromNamespace(outside.spawn, { web: { url: `http://${host.address}:8080/`, rate } }),
      );

      await stack.applied(project("2"));

      expect([(await load.stop()).web, await leftBySwaps(host)]).toMatchObject([
        { failed: 0, versions: ["1", "2"] },
        [],
      ]);
      expect(stack.read("stack.log")).toContain("Sending new connections");
    });
  },
  { userns: true },
);
