import { createHash, randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { shellQuoted } from "../../src/core/shell.ts";
import { isolatedEnv, tugdArgv } from "../lab/cli.ts";
import {
  describeWith,
  type Host,
  type Hub,
  image,
  lean,
  startHost,
  startHub,
  startNetwork,
  tempDir,
  until,
} from "../lab/index.ts";
import { run } from "../lab/process.mjs";
import { startReceiver } from "../platform/notify/receivers.ts";

const SECRET = "correct-horse-battery-9";
const ENV = ["--env", "default"];

/** It prints its version, its secret in two writes and an escape code, and turns unhealthy once /sick exists. */
function shop(version: string) {
  const script = `rm -f /sick; printf 'v%s key=%.9s' ${version} $$KEY; printf '%s \\033]0;owned\\007\\033[2J\\n' $\${KEY#?????????}; exec sleep 600`;
  const quiet = { image, init: true, network_mode: "none" };
  const healthcheck = { test: ["CMD", "test", "!", "-e", "/sick"], interval: "1s", retries: 1 };
  const services = {
    web: { ...quiet, environment: { KEY: "$KEY", VERSION: version }, command: ["sh", "-c", script], healthcheck },
    db: { image, init: true, command: ["sh", "-c", "echo db is up; exec sleep 600"], volumes: ["data:/data"] },
  };
  return tempDir({
    "compose.yaml": JSON.stringify({ name: "shop", services, volumes: { data: {} } }),
    "tugd.yaml": "settle_s: 0\nno_heal: [web]\nsecrets:\n  KEY: {path: key}\n",
  });
}

// The node opens no port, and the operator's commands have no engine and no state folder: all goes through the hub.
describeWith(["engine"], "operating a fleet from a laptop", () => {
  let hub: Hub;
  let host: Host;
  let daemon: ReturnType<Host["spawnTugd"]>;
  let config: string;
  const tugd = (...args: string[]) => hub.spawnTugd(args).exited;
  const inShop = (verb: string, service: string, ...command: string[]) => [
    verb,
    "shop",
    service,
    ...ENV,
    "--",
    ...command,
  ];
  const lineOf = (args: string[]) => tugdArgv(args).map(shellQuoted).join(" ");
  const shell = (argv: string[]) => run(argv, { env: { ...isolatedEnv(tempDir()), ...hub.env } });
  const oneOffs = () => host.docker(["ps", "-aq", "-f", "name=run"]);

  beforeAll(async () => {
    [hub, host] = await Promise.all([startHub(), startHost({ ...lean, buildx: false })]);
    await hub.enrol(host, "web-1");
    config = readFileSync(host.configPath, "utf8");
    await hub.ok(["secret", "set", "key", ...ENV], { input: SECRET });
    daemon = host.spawnTugd(["agent"]);
    await hub.ok(["publish", shop("1"), ...ENV, "--wait"]);
  });
  afterAll(() => Promise.all([hub?.stop(), host?.stop()]));

  test("an incident is told of, read, looked into, restarted and rolled back by an operator", async () => {
    const receiver = await startReceiver();
    onTestFinished(receiver.close);
    await hub.ok(["notify", "add", "ops", receiver.url]);
    const { token } = await hub.ok(["token", "create", "oncall", "--role", "operator"]);
    const asOncall = { env: { TUGD_TOKEN: token } };
    const follower = hub.spawnTugd(["logs", "shop", ...ENV, "--follow"], asOncall);
    await until(() => follower.stdout.includes("v1 "));
    await hub.ok(["publish", shop("2"), ...ENV, "--wait"]);

    expect((await tugd(...inShop("exec", "web", "touch", "/sick"))).exitCode).toBe(0);
    const stateNow = async () => (await hub.ok(["status", ...ENV], asOncall)).nodes[0].stacks[0].state;
    await until(() => receiver.items().some(({ kind }) => kind === "stack.unhealthy"));
    expect(await stateNow()).toBe("unhealthy");

    const { lines } = await hub.ok(["logs", "shop", ...ENV, "--since", "1h"], asOncall);
    expect(lines.filter(({ service }) => service).map(({ node_id, text }) => `${node_id} ${text}`)).toEqual([
      "web-1 db is up",
      "web-1 v2 key=[redacted] ",
    ]);
    const [top] = (await hub.ok(["top", ...ENV], asOncall)).nodes;
    expect(top.containers.map(({ service }) => service)).toEqual(["db", "web"]);
    expect(top.memory_used_bytes).toBeGreaterThan(0);
    expect((await hub.spawnTugd(inShop("exec", "web", "true"), asOncall).exited).stderr).toContain("role deployer");

    await hub.ok(["restart", "shop", "--service", "web", ...ENV], asOncall);
    expect(await stateNow()).toBe("healthy");
    await hub.ok(["rollback", "shop", ...ENV, "--wait"], asOncall);

    const versions = () => follower.stdout.match(/(?<=web-1 shop-web-1 +\| )v\d/g);
    await until(() => versions().length >= 4);
    expect(versions()).toEqual(["v1", "v2", "v2", "v1"]);
    expect(follower.output).not.toContain("\u001b");
    expect(follower.output).not.toContain(SECRET.slice(0, 9));
    await hub.ok(["token", "revoke", "oncall"]);
    expect((await follower.exited).stderr).toContain("The token oncall was revoked.");
  });

  test("exec and run carry bytes both ways, and give the command's exit code", async () => {
    const dir = tempDir();
    const dump = randomBytes(8 * 2 ** 20);
    writeFileSync(join(dir, "in"), dump);
    const load = lineOf(inShop("exec", "db", "sh", "-c", "cat > /data/dump"));
    const save = lineOf(inShop("run", "db", "sh", "-c", "cat - /data/dump; echo done >&2; exit 7"));
    const piped = `(printf start; cat ${dir}/in)`;

    const ran = await shell(["sh", "-c", `${load} < ${dir}/in && ${piped} | ${save} > ${dir}/out`]);

    expect(ran).toMatchObject({ exitCode: 7, stderr: "done\n" });
    const hashOf = (bytes: Buffer) => createHash("sha256").update(bytes).digest("hex");
    expect(hashOf(readFileSync(join(dir, "out")))).toBe(hashOf(Buffer.concat([Buffer.from("start"), dump, dump])));
    await until(async () => (await oneOffs()) === "");
  });

  test("a terminal has its size, follows a resize, and takes Ctrl-C", async () => {
    const mark = join(tempDir(), "seen");
    const inside =
      "trap 'exit 42' INT; until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; echo first; until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo second; sleep 600 & wait";
    const seen = (word: string) => `until grep -qs '^${word}' ${mark}; do sleep 0.1; done`;
    const session = `stty rows 30 cols 100; (${seen("first")}; stty rows 40 cols 120 < /dev/tty) & ${lineOf(inShop("exec", "db", "sh", "-c", inside))}`;

    const ran = await shell([
      "sh",
      "-c",
      `(${seen("second")}; printf '\\003') | script -qefc ${shellQuoted(session)} ${mark}`,
    ]);

    expect(ran.exitCode).toBe(42);
  });

  test("the container of a run goes when its caller does", async () => {
    const caller = hub.spawnTugd(inShop("run", "db", "sh", "-c", "echo here; exec sleep 600"));
    await until(() => caller.stdout.includes("here"));

    caller.kill();

    await until(async () => (await oneOffs()) === "");
  });

  test("a stack is paused, checked and resumed", async () => {
    await hub.ok(["pause", "shop", ...ENV]);
    await until(async () => (await hub.ok(["fleet"])).stacks[0].state === "paused");
    expect((await tugd("restart", "shop", ...ENV)).stderr).toContain("web-1: STACK_PAUSED");
    const doctor = (await tugd("doctor", ...ENV, "--json")).json();
    expect(doctor.nodes[0].checks).toContainEqual(expect.objectContaining({ name: "engine", status: "ok" }));

    expect((await hub.ok(["resume", "shop", ...ENV])).nodes).toMatchObject([{ node_id: "web-1", result: "applied" }]);
  });

  test("a timer node takes a task at its next tick, and one with trusted_keys no command but its own", async () => {
    await daemon.stop();
    await host.tugd(["tick"]);
    const keys = `${config}trusted_keys: []\n`;
    const answerWith = async (settings: string) => {
      writeFileSync(host.configPath, settings);
      const caller = hub.spawnTugd(inShop("exec", "db", "echo", "hello"));
      await until(() => caller.stderr.includes("takes this at its next tick"));
      await host.tugd(["tick"]);
      return caller.exited;
    };

    expect((await answerWith(`${keys}remote_exec: true\n`)).stdout).toBe("hello\n");
    expect((await answerWith(`${config}remote_exec: false\n`)).stderr).toContain("has `remote_exec: false`");
    expect((await answerWith(keys)).stderr).toContain("has `trusted_keys`");
    expect(await host.tugd(["exec", "shop", "db", "--", "cat"], { input: "local" })).toMatchObject({ stdout: "local" });
  });
});

describeWith(
  ["engine", "engine-20.10"],
  "operating a node behind a firewall, over TLS (Engine 20.10, Compose 2.26)",
  () => {
    let network: Awaited<ReturnType<typeof startNetwork>>;
    let hub: Hub;
    let host: Host;

    beforeAll(async () => {
      network = await startNetwork();
      const machine = await network.addMachine();
      [hub, host] = await Promise.all([startHub({ on: machine }), startHost({ engine: "20.10", compose: "2.26" })]);
      await network.block(machine, await network.join(host));
      await hub.enrol(host, "web-1");
      host.spawnTugd(["agent"]);
      const web = {
        ...{ image, init: true, tty: true, container_name: "web", ports: ["8080:80"], networks: ["front", "back"] },
        environment: { PRICE: "$$5" },
        command: ["sh", "-c", "printf '\\033[1mhello\\033[0m\\n'; exec sleep 600"],
      };
      const compose = { name: "shop", services: { web }, networks: { front: {}, back: {} } };
      const folder = tempDir({ "compose.yaml": JSON.stringify(compose), "tugd.yaml": "settle_s: 0\n" });
      await hub.ok(["publish", folder, ...ENV, "--wait"]);
    });
    afterAll(() => Promise.all([hub?.stop(), host?.stop(), network?.stop()]));

    test("run has the service's variables and networks, and not its name or ports", async () => {
      const script = "cat; echo $PRICE; ls /sys/class/net | grep -c eth; exit 3";

      const ran = await hub.tugd(["run", "shop", "web", ...ENV, "--", "sh", "-c", script], { input: "costs " });

      expect(ran).toMatchObject({ exitCode: 3, stdout: "costs $5\n2\n" });
    });

    test("a command that leaves its input unread loses none of its output", async () => {
      const bytes = 4 * 2 ** 20;
      const line = ["exec", "shop", "web", ...ENV, "--", "dd", "if=/dev/zero", "bs=1M", "count=4"];

      const ran = await hub.tugd(line, { input: Buffer.alloc(8 * bytes) });

      expect([ran.exitCode, ran.stdout.length]).toEqual([0, bytes]);
    });

    test("exec stops at more than one node, and at a service that is not there", async () => {
      const several = await hub.tugd([
        "exec",
        "shop",
        "web",
        ...ENV,
        "--node",
        "web-1",
        "--node",
        "web-2",
        "--",
        "true",
      ]);
      const typo = await hub.tugd(["exec", "shop", "wbe", ...ENV, "--", "true"]);

      expect(several).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("web-1, web-2") });
      expect(typo).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("It has: web.") });
    });

    test("a follower outlasts the hub's restart, and shows no line twice", async () => {
      const follower = hub.spawnTugd(["logs", "shop", "--service", "web", ...ENV, "--follow"]);
      await until(() => follower.stdout.includes("hello"));

      await hub.restart();
      await host.docker(["exec", "web", "sh", "-c", "echo again > /proc/1/fd/1"]);

      await until(() => follower.stdout.includes("again"));
      expect((await follower.stop("SIGINT")).exitCode).toBe(0);
      expect(follower.stdout.match(/(?<=\| ).*/g)).toEqual(["hello", "again"]);
    });
  },
);
