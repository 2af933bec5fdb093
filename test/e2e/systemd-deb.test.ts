import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith, projectDir, until, writeFiles } from "../lab/index.ts";
import { type SystemdHost, startSystemdHost } from "../lab/systemd.ts";
import { buildDeb } from "../packaging/checkout.ts";
import { page, stackServing } from "./systemd-stack.ts";

// The tests follow one host through its life, in order.
describeWith(["engine", "mmdebstrap", "lintian"], "a host installed from the .deb, under real systemd", () => {
  let node: SystemdHost;
  const operator = (script: string) =>
    node.shOk(`set -e; export TUGD_TOKEN=$(cat /var/lib/tugd-hub/admin.token); ${script}`);
  const hubIsUp = () => until(() => node.host.get("http://127.0.0.1:8770/healthz"));

  async function publish(text: string) {
    writeFiles(join(node.shared, "site"), stackServing(text));
    await operator("tugd publish /lab/site --env prod --wait");
    expect(await node.host.get(page)).toBe(text);
  }

  beforeAll(async () => {
    node = await startSystemdHost();
    await Promise.all([1, 2].map((revision) => buildDeb(node.shared, revision)));
    await node.shOk("dpkg --install /lab/tugd_*-1_*.deb");
  });
  afterAll(() => node.host.stop());

  test("installing starts nothing, and the units are valid", async () => {
    expect(await node.shOk("systemctl list-units --no-legend 'tugd*'")).toBe("");
    expect(await node.shOk("systemd-analyze verify --man=no /lib/systemd/system/tugd* 2>&1")).toBe("");
  });

  test.each(["agent", "tick", "endpoint", "hub"])("tugd-%s is no more exposed than the manual says", async (name) => {
    const manual = readFileSync(join(projectDir, "docs/install.md"), "utf8");
    const stated = new RegExp(`^\\| \`tugd-${name}.service\` .*\\| (\\d\\.\\d) \\|$`, "m").exec(manual)?.[1];
    const [, measured] = /Overall exposure level.*: ([\d.]+)/.exec(
      await node.shOk(`systemd-analyze security tugd-${name}.service`),
    );
    expect(Number(measured)).toBeLessThanOrEqual(Number(stated));
  });

  test("the hub runs as its own user, and the daemon deploys what it publishes", async () => {
    await node.shOk("systemctl enable --now tugd-hub");
    await hubIsUp();
    await operator(
      "tugd env add prod; tugd node add web-1 --env prod --json | tugd enroll; systemctl enable --now tugd-agent",
    );

    await publish("first");

    expect(await node.shOk(`stat -c %u /proc/${await node.property("tugd-hub", "MainPID")}`)).not.toBe("0");
  });

  test("a reload keeps the daemon's process", async () => {
    const pid = await node.property("tugd-agent", "MainPID");
    await node.shOk("systemctl reload tugd-agent");
    await publish("reloaded");
    expect(await node.property("tugd-agent", "MainPID")).toBe(pid);
  });

  test("an upgrade restarts the daemon and no container", async () => {
    const containers = await node.host.containerIds("site");
    const pid = await node.property("tugd-agent", "MainPID");

    await node.shOk("dpkg --install /lab/tugd_*-2_*.deb");

    expect(await node.property("tugd-agent", "ActiveState")).toBe("active");
    expect(await node.property("tugd-agent", "MainPID")).not.toBe(pid);
    expect(await node.property("tugd-tick.timer", "ActiveState")).toBe("inactive");
    expect(await node.host.containerIds("site")).toEqual(containers);
    await hubIsUp();
  });

  test("the kit keeps the packaged tugd, and the timer excludes the daemon", async () => {
    const { install } = JSON.parse(await operator("tugd node add web-1 --env prod --json"));
    await node.shOk(`${install} --timer`);

    expect(await node.shOk("command -v tugd")).toBe("/usr/bin/tugd");
    expect(await node.property("tugd-agent", "ActiveState")).toBe("inactive");
    await node.shOk("systemctl start tugd-agent");
    expect(await node.property("tugd-tick.timer", "ActiveState")).toBe("inactive");
  });

  test("removing and purging keep the state, the data and the running stack", async () => {
    const containers = await node.host.containerIds("site");
    await node.host.docker(["exec", "--user", "root", containers[0], "sh", "-c", "echo kept >/data/note"]);

    await node.shOk("dpkg --purge tugd");

    expect(await node.shOk("systemctl list-units --no-legend --state=active 'tugd*'")).toBe("");
    expect(await node.shOk("find /etc/systemd -name 'tugd*'")).toBe("");
    expect(await node.host.containerIds("site")).toEqual(containers);
    expect(await node.host.get(page)).toBe("reloaded");
    expect(await node.shOk("find /var/lib/tugd -name note -exec cat {} +")).toBe("kept");
    await node.shOk("test -s /etc/tugd/agent.yaml && test -s /var/lib/tugd-hub/admin.token");
  });
});
