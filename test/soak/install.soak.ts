import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { VERSION } from "../../src/core/version.ts";
import { page, stackServing } from "../e2e/systemd-stack.ts";
import { startPebble } from "../lab/acme.ts";
import { buildCommit, RELEASED } from "../lab/earlier.ts";
import {
  describeWith,
  type Hub,
  type Network,
  startHub,
  startNetwork,
  tempDir,
  until,
  writeFiles,
} from "../lab/index.ts";
import { type SystemdHost, startSystemdHost } from "../lab/systemd.ts";
import { unpackedPackage } from "../packaging/tarball.ts";

// The tests follow one host, in order.
describeWith(["engine", "network", "mmdebstrap", "package", "pebble", "git"], "installs under real systemd", () => {
  let network: Network;
  let node: SystemdHost;
  let hub: Hub;

  const paste = async (...args: string[]) => node.shOk(`${(await hub.ok([...args, "--env", "default"])).install} 2>&1`);
  const publish = (text: string) => hub.ok(["publish", tempDir(stackServing(text)), "--env", "default", "--wait"]);
  const containers = async () =>
    node.host.docker(["inspect", "-f", "{{.Id}} {{.State.StartedAt}}", ...(await node.host.containerIds("site"))]);

  beforeAll(async () => {
    [network, node] = await Promise.all([startNetwork(), startSystemdHost({ node: false })]);
    await Promise.all([network.join(node.host), unpackedPackage(join(node.shared, "tugd"))]);
  });
  afterAll(() => Promise.all([node.host.stop(), hub?.stop(), network.stop()]));

  test("one last paste brings over a host that the kit of 0.1.0 installed, with its containers untouched", async () => {
    const [on, released] = [await network.addMachine(), [process.execPath, await buildCommit(RELEASED)]];
    hub = await startHub({ on, server: released, env: { CACHE_DIRECTORY: tempDir() } });
    await node.shOk("ln -s /opt/node /usr/local/bin/node");
    await paste("node", "add", "web-1");
    writeFiles(join(node.shared, "site"), stackServing("old"));
    await node.shOk(`TUGD_HUB=${hub.url} TUGD_HUB_CA=/etc/tugd/hub-ca.pem TUGD_TOKEN=${hub.token} \
      tugd publish /lab/site --env default --wait`);
    expect(await node.shOk("tugd --version")).toBe("0.1.0");
    const before = await containers();
    await hub.stop();
    hub = await startHub({ on, dataDir: hub.dataDir, port: hub.port, server: [join(node.shared, "tugd/bin/tugd")] });

    await paste("node", "add", "web-1");

    await node.shOk("rm /usr/local/bin/node && systemctl restart tugd-agent && tugd status");
    expect(await node.shOk("ls /usr/local/lib/tugd")).toBe("current\nversions");
    expect(await containers()).toBe(before);
    await publish("new");
    expect(await node.host.get(page)).toBe("new");
  });

  test("an invite's line leaves the host waiting, and once it is approved its daemon joins by itself", async () => {
    await hub.ok(["node", "revoke", "web-1", "--yes"]);

    const [, id] = /tugd node approve ([\w-]+)/.exec(await paste("node", "invite"));

    await until(async () => (await node.shOk("journalctl -u tugd-agent --no-pager")).includes("NODE_PENDING"));
    await hub.ok(["node", "approve", id]);
    await publish("invited");
    expect(await node.host.get(page)).toBe("invited");
  });

  test("hub install falls back on its own CA, and later moves to ACME with its node still served", async () => {
    // So that the default CA is this host, where nothing listens.
    await node.shOk("echo 127.0.0.1 acme-v02.api.letsencrypt.org hub.example.com >>/etc/hosts");
    const first = await node.sh("/lab/tugd/bin/tugd hub install --public-url https://hub.example.com:8770 --json");
    expect(first.stderr).toContain("gave no certificate for hub.example.com");
    expect(first.json()).toMatchObject({ certificate: "own", login: expect.stringContaining("tugd login") });
    await node.shOk("tugd node add here --env default | sh");
    const pebble = await startPebble({ inside: node.host.namespace.inside, tlsPort: 443 });
    writeFiles(node.shared, { "ca.pem": pebble.ca, "root.pem": pebble.root });

    await node.shOk(
      `tugd hub install --public-url https://localhost --acme-directory ${pebble.directory} --tls-ca /lab/ca.pem`,
    );

    await node.shOk("curl -fsS --cacert /lab/root.pem https://localhost/healthz");
    writeFiles(join(node.shared, "site"), stackServing("public"));
    await node.shOk("tugd publish /lab/site --env default --wait");
    expect(await node.host.get(page)).toBe("public");
    await pebble.stop();
    expect((await node.sh("tugd hub install --json")).json()).toMatchObject({ certificate: "acme", login: null });
    expect(await node.shOk("tugd node add here --env default | sh 2>&1")).toContain(`installed tugd ${VERSION}.`);
    expect(await node.shOk("cat /etc/tugd/agent.yaml")).toContain("url: https://localhost\n");
  });
});
