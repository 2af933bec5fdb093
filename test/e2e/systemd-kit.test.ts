import { chmodSync } from "node:fs";
import { rootCertificates } from "node:tls";
import { afterAll, beforeAll, expect, test } from "vitest";
import { installLine } from "../../src/hub/install/kit.ts";
import { decodeJoin } from "../../src/protocol/join.ts";
import {
  describeWith,
  type Hub,
  image,
  type Network,
  startHub,
  startNetwork,
  tempDir,
  until,
  writeFiles,
} from "../lab/index.ts";
import { type SystemdHost, startSystemdHost } from "../lab/systemd.ts";
import { fromNamespace, leftBySwaps, underLoad } from "../lab/web/web.ts";
import { unpackedPackage } from "../packaging/tarball.ts";
import { page, stackServing } from "./systemd-stack.ts";

const OWN_RUNTIME = /^\/usr\/local\/lib\/tugd\/versions\/[^/]+\/runtime\/node$/;

// The tests follow one host through its life, in order.
describeWith(
  ["engine", "network", "mmdebstrap", "package"],
  "a host with no Node, installed by the kit, under real systemd",
  () => {
    let network: Network;
    let hub: Hub;
    let node: SystemdHost;
    let added: { join: string; install: string };

    const addNode = (...args: string[]) => hub.ok(["node", "add", "web-1", "--env", "prod", ...args]);
    const publish = (text: string) => hub.ok(["publish", tempDir(stackServing(text)), "--env", "prod", "--wait"]);
    const state = (unit: string) => node.property(unit, "ActiveState");
    const traces = () => node.shOk("find /etc /usr/local /var/lib/tugd /tmp -name '*tugd*' -o -name 'tmp.*' | sort");
    const override = (unit: string, settings: string) =>
      node.shOk(
        `mkdir -p /run/systemd/system/${unit}.d && cat >/run/systemd/system/${unit}.d/test.conf && systemctl daemon-reload`,
        { input: settings },
      );

    /** The script that the line would run, without the status that curl adds. */
    const fetchKit = async () =>
      (await node.shOk(added.install.replace(/\| sh -s --$/, ""))).replace(/\s*# HTTP 200$/, "");
    const kitWithNoPackage = async () => (await fetchKit()).replace(/^(package_\w+64)=.*/gm, "$1=");
    const runtime = async () => node.shOk(`readlink /proc/${await node.property("tugd-agent", "MainPID")}/exe`);

    beforeAll(async () => {
      network = await startNetwork();
      const fromPackage = async () =>
        startHub({ on: await network.addMachine(), server: [`${await unpackedPackage()}/bin/tugd`] });
      [hub, node] = await Promise.all([fromPackage(), startSystemdHost({ node: false })]);
      await network.join(node.host);
      await hub.ok(["env", "add", "prod"]);
      added = await addNode();
    });
    afterAll(() => Promise.all([node.host.stop(), hub.stop(), network.stop()]));

    test("names everything that is missing, and changes nothing", async () => {
      const before = await traces();
      const hide = "mount --bind /dev/null /usr/local/lib/docker/cli-plugins/docker-compose";
      const { exitCode, stderr } = await node.sh(`unshare --mount sh -c '${hide}; sh'`, {
        input: await kitWithNoPackage(),
      });

      expect(stderr).toMatch(/missing: Node\.js 20\.19[\s\S]*missing: Docker Compose 2\.26[\s\S]*apt-get install/);
      expect(exitCode).toBe(1);
      expect(await traces()).toBe(before);
    });

    test("does nothing when the script was cut off, or the agent is not the one that it names", async () => {
      const before = await traces();
      const kit = await fetchKit();

      expect((await node.sh("sh", { input: kit.slice(0, -1) })).exitCode).toBe(2);
      const otherAgent = kit.replace(/^package_url=.*/m, `package_url='${hub.url}/v1/agent/package?'`);
      expect((await node.sh("sh", { input: otherAgent })).stderr).toContain("does not match its SHA-256");
      expect(await traces()).toBe(before);
    });

    test("fails, and sends nothing, when the hub's certificate is not from the pinned CA", async () => {
      const join = decodeJoin(added.join);
      const { exitCode } = await node.sh(installLine({ ...join, hub: { ...join.hub, ca: rootCertificates[0] } }));
      expect(exitCode).toBe(60);
    });

    test("one line makes it a node whose daemon deploys a publish", async () => {
      // Text to systemd, and so to the kit. What only this shell has, the units would not see.
      await node.shOk("cat >/etc/default/tugd", { input: "NO_PROXY=one, $two; exit 9\n" });
      const { exitCode, output } = await node.sh("HTTPS_PROXY=http://127.0.0.1:9 sh", {
        input: added.install.replace("curl ", "curl --noproxy '*' "),
      });
      expect(output).toContain("ignoring HTTPS_PROXY");
      expect(output).toContain("web-1 is enrolled and runs tugd-agent.service");
      expect(exitCode).toBe(0);

      await publish("first");

      expect(await node.host.get(page)).toBe("first");
      expect(await runtime()).toMatch(OWN_RUNTIME);
      expect(await node.property("tugd-agent", "StatusText")).not.toBe("");
      const logs = output + hub.log() + (await node.shOk("journalctl --no-pager"));
      for (const secret of [added.join, decodeJoin(added.join).grant]) expect(logs).not.toContain(secret);
    });

    test("its daemon swaps a web service without failing a request", async () => {
      const deploy = (version: string) => {
        const command = `sh -c "echo ${version} >/tmp/index.html; exec httpd -f -h /tmp"`;
        const web = { image, init: true, command, ports: ["8090:80"] };
        const files = {
          "compose.yaml": JSON.stringify({ name: "front", services: { web } }),
          "tugd.yaml": "settle_s: 0",
        };
        return hub.ok(["publish", tempDir(files), "--env", "prod", "--wait"]);
      };
      await deploy("1");
      const load = await underLoad(
        fromNamespace(node.host.spawn, { web: { url: "http://127.0.0.1:8090/", rate: 20 } }),
      );

      await deploy("2");

      expect((await load.stop()).web).toMatchObject({ failed: 0, versions: ["1", "2"] });
      expect(await leftBySwaps(node.host)).toEqual([]);
      await hub.ok(["down", "front", "--env", "prod", "--wait", "--yes"]);
    });

    test("the CLI that a CI job downloads from the hub publishes with a deployer's token", async () => {
      const { token } = await hub.ok("token create ci --role deployer --env prod --stack site".split(" "));
      writeFiles(`${node.shared}/site`, stackServing("first"));

      await node.shOk(`
      export TUGD_HUB=${hub.url} TUGD_HUB_CA=/etc/tugd/hub-ca.pem TUGD_TOKEN=${token}
      curl -fsS --cacert "$TUGD_HUB_CA" "$TUGD_HUB/v1/agent/package" | tar -xz -C /tmp
      /opt/node /tmp/dist/tugd.cjs publish /lab/site --env prod --wait`);
    });

    test("running it again is safe, and one more line brings a host from the layout of 0.1.0", async () => {
      const containers = await node.host.containerIds("site");
      const pid = await node.property("tugd-agent", "MainPID");
      await node.shOk(added.install);
      const older = `/usr/local/lib/tugd/${"0".repeat(64)}`;
      await node.shOk(`mkdir ${older} && mv /tmp/dist ${older} && ln -sf ${older}/dist/tugd.cjs /usr/local/bin/tugd`);
      // The user's own ssh, which here leads into the container.
      const ssh = `#!/bin/sh\nfor last; do :; done\nDOCKER_HOST=${node.host.env.DOCKER_HOST} exec docker exec -i systemd sh -c "$last"`;
      const bin = tempDir({ ssh });
      chmodSync(`${bin}/ssh`, 0o755);

      await hub.ok("node add web-1 --env prod --ssh root@web-1".split(" "), {
        env: { PATH: `${bin}:${process.env.PATH}` },
      });

      expect(await node.shOk("cd /usr/local/lib/tugd && ls -d * versions/*")).toMatch(
        /^current\nversions\nversions\/[\w.-]+$/,
      );
      expect(await state("tugd-agent")).toBe("active");
      expect(await node.property("tugd-agent", "MainPID")).not.toBe(pid);
      expect(await runtime()).toMatch(OWN_RUNTIME);
      expect(await node.host.containerIds("site")).toEqual(containers);
    });

    test("the daemon feeds the watchdog, which restarts it when it is frozen", async () => {
      const containers = await node.host.containerIds("site");
      await override("tugd-agent.service", "[Service]\nWatchdogSec=8\nRestartSec=0\n");
      await node.shOk("systemctl restart tugd-agent");
      const pid = await node.property("tugd-agent", "MainPID");
      const fedAt = await node.property("tugd-agent", "WatchdogTimestampMonotonic");
      await until(async () => (await node.property("tugd-agent", "WatchdogTimestampMonotonic")) !== fedAt);
      expect(await node.property("tugd-agent", "MainPID")).toBe(pid);

      await node.shOk(`kill -STOP ${pid}`);

      await until(
        async () =>
          (await node.property("tugd-agent", "NRestarts")) !== "0" && (await state("tugd-agent")) === "active",
      );
      expect(await node.shOk("journalctl -u tugd-agent --no-pager")).toContain("Watchdog timeout");
      expect(await node.host.containerIds("site")).toEqual(containers);
    });

    test("the stack is healthy again after a reboot", async () => {
      await node.reboot();

      await until(async () => (await node.host.get(page)) === "first");
      await until(() => node.shOk("tugd status"));
      expect(await state("tugd-agent")).toBe("active");
    });

    test("exit code 78 is not restarted", async () => {
      await node.shOk(
        "sed -i.good 's/^env_id: .*/env_id: other/' /etc/tugd/agent.yaml; systemctl restart --no-block tugd-agent",
      );

      await until(async () => (await state("tugd-agent")) === "failed");

      expect(await node.property("tugd-agent", "ExecMainStatus")).toBe("78");
      expect(await node.property("tugd-agent", "NRestarts")).toBe("0");
      await node.shOk("systemctl start tugd-tick.timer; systemctl start tugd-tick || true");
      await until(async () => (await state("tugd-tick.timer")) === "inactive");
      expect(await node.property("tugd-tick", "ExecMainStatus")).toBe("78");
      await node.shOk("mv /etc/tugd/agent.yaml.good /etc/tugd/agent.yaml && systemctl start tugd-agent");
    });

    test("with --timer, and the host's Node for want of a package, the timer deploys a publish", async () => {
      await override("tugd-tick.timer", "[Timer]\nOnUnitInactiveSec=2\nRandomizedDelaySec=0\n");
      added = await addNode("--placement", "--address", `http://${node.host.address}:8775`);
      await node.shOk("ln -s /opt/node /usr/local/bin/node && sh -s -- --timer", { input: await kitWithNoPackage() });

      await publish("second");

      expect(await node.host.get(page)).toBe("second");
      expect(await state("tugd-agent")).toBe("inactive");
      expect(await node.property("tugd-agent", "UnitFileState")).toBe("disabled");
      expect(await node.shOk("ls /usr/local/lib/tugd/versions/*")).toBe("bin\ndist\nsystemd");
      expect((await node.sh("tugd hub serve")).stderr).toContain("only the agent");
    });

    test("on the timer, the socket starts the placement endpoint", async () => {
      const token = "$(cat $(sed -n 's/^ *token_file: //p' /etc/tugd/agent.yaml))";
      const reply = await node.shOk(
        `curl -fsS -H "Authorization: Bearer ${token}" http://${node.host.address}:8775/deployment-state/site`,
      );

      expect(JSON.parse(reply)).toMatchObject({ protocol: 1, node: "web-1", running: true });
    });

    test("a temporary failure is not a failure of the unit", async () => {
      await node.shOk("systemctl stop tugd-tick.timer");
      await hub.stop();
      await until(async () => (await state("tugd-tick")) !== "activating");

      await node.shOk("systemctl start tugd-tick");

      expect(await node.shOk("journalctl -u tugd-tick --no-pager")).toContain("HUB_UNAVAILABLE");
      expect(await node.property("tugd-tick", "Result")).toBe("success");
    });
  },
);
