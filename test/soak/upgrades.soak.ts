// What test/scenarios/upgrades.test.ts does to a simulated host, done to real ones under systemd.
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { VERSION } from "../../src/core/version.ts";
import { containersOn, type Fleet, PAGE, packageOf, startFleet } from "../e2e/upgrade-fleet.ts";
import { program } from "../lab/components.mjs";
import { describeWith, must, tempDir, until } from "../lab/index.ts";
import { fromNamespace, underLoad } from "../lab/web/web.ts";

function withFleet(name: string, modes: Record<string, string>, options, tests: (fleet: () => Fleet) => void) {
  describeWith(["engine", "network", "mmdebstrap", "package"], name, () => {
    let fleet: Fleet;
    beforeAll(async () => {
      fleet = await startFleet(modes, options);
    });
    afterAll(() => fleet.stop());
    tests(() => fleet);
  });
}

/** Runs `work` while each host serves 20 requests a second, of which none may fail. No container may start again. */
async function undisturbed({ nodes }: Fleet, work: () => Promise<void>) {
  const hosts = Object.entries(nodes);
  const containers = () => Promise.all(hosts.map(([, node]) => containersOn(node)));
  const before = await containers();
  const load = await underLoad(
    ...hosts.map(([name, { host }]) => fromNamespace(host.spawn, { [name]: { url: PAGE, rate: 20 } })),
  );
  await work();
  const seen = await load.stop();
  console.log(JSON.stringify(seen));
  for (const [name] of hosts) expect(seen[name]).toMatchObject({ failed: 0, versions: ["served"] });
  expect(await containers()).toEqual(before);
}

withFleet("three hosts", { a: "daemon", b: "timer", c: "daemon" }, { whole: true, steadyS: 5 }, (fleet) => {
  test("upgrade in waves under load, with no failed request", async () => {
    const { hub, nodes, upgrade, versionsOf } = fleet();
    const file = await packageOf("90.0.0", { whole: true });

    await undisturbed(fleet(), async () => {
      const { exitCode, output } = await upgrade(file, "--waves", "1,50%,100%");
      console.log(output);
      expect(exitCode).toBe(0);
    });

    for (const name of ["a", "b", "c"]) expect(await versionsOf(name)).toEqual(["90.0.0"]);
    const { events } = await hub.ok(["events", "--all"]);
    expect(
      events.flatMap(({ kind, node_id }) =>
        kind === "node.upgraded" ? node_id : kind === "rollout.advanced" ? "wave" : [],
      ),
    ).toEqual(["wave", "a", "wave", "b", "wave", "c"]);
    expect(await nodes.a.shOk(`readlink /proc/${await nodes.a.property("tugd-agent", "MainPID")}/exe`)).toMatch(
      /versions\/90\.0\.0-\w+\/runtime\/node$/,
    );
    expect(await nodes.b.property("tugd-tick.timer", "ActiveState")).toBe("active");
  });
});

withFleet("bad versions", { a: "daemon", b: "timer" }, { deadlineS: 20 }, (fleet) => {
  async function expectRefused(line: string[], reason: RegExp) {
    const { hub, nodes, versionsOf } = fleet();
    await undisturbed(fleet(), async () => {
      const result = await hub.tugd([...line, "--waves", "100%", "--max-failures", "1", "--json"]);
      const failed = { state: "failed", version: VERSION, detail: expect.stringMatching(reason) };
      expect(result.json()).toMatchObject({ ok: false, state: "halted", nodes: [failed, failed] });
    });
    for (const name of ["a", "b"]) {
      expect(await versionsOf(name)).toEqual([VERSION]);
      await until(async () => (await nodes[name].shOk("ls -A /usr/local/lib/tugd/versions | wc -l")) === "1");
    }
  }

  test.each([
    ["crashes", /it ended with exit code 1/],
    ["hangs", /it (did not get ready|finished no tick) within 20 s/],
    ["cannot check in", /no check-in was accepted within 20 s \(HUB_REFUSED/],
  ])("one that %s ends on the old version", async (flaw, reason) => {
    await expectRefused(fleet().upgradeLine(await packageOf("90.0.0", { flaw })), reason);
  });

  test("one that no key of the node has signed is refused", async () => {
    const { hub, key, upgradeLine } = fleet();
    const other = join(tempDir(), "other.key");
    await hub.ok(["keygen", "-o", other]);
    const line = upgradeLine(await packageOf("91.0.0")).map((word) => (word === key ? other : word));
    await expectRefused(line, /not signed by a key in this node's `upgrade_keys`/);
  });

  test("one that is cut off in the download is not unpacked", async () => {
    const { hub, nodes, upgradeLine } = fleet();
    const rule = `tcp dport ${hub.port} ct reply bytes > 200000 reject with tcp reset`;
    const input = `table ip cut { chain out { type filter hook output priority 0; ${rule}; }; }`;
    for (const { host } of Object.values(nodes))
      await must(host.namespace.inside([program("nft"), "-f", "-"]), { input });
    await expectRefused(upgradeLine(await packageOf("92.0.0")), /download was cut off after \d+ of \d+ bytes/);
  });
});

withFleet("an older version", { a: "daemon" }, {}, (fleet) => {
  test("is taken only with --back-from, and the node is then listed as behind", async () => {
    const { hub, upgrade, versionsOf } = fleet();
    const file = await packageOf("0.1.9");

    expect((await upgrade(file)).stderr).toContain(`sign the package with --back-from ${VERSION}`);
    expect(await versionsOf("a")).toEqual([VERSION]);
    expect((await upgrade(file, "--back-from", VERSION)).exitCode).toBe(0);

    expect(await versionsOf("a")).toEqual(["0.1.9"]);
    expect((await hub.tugd(["node", "list"])).output).toMatch(/0\.1\.9 \(behind\)[\s\S]*tugd node upgrade --env prod/);
  });
});

/** The step, the rename that ends it, the version's flaw, and why it then fails. With no reason, the upgrade is finished. */
const CUTS = [
  ["the folder is in place", "versions/[^/]+$ 1", "none"],
  ["the judge's link is made", "/judge$ 1", "none"],
  ["the trial is recorded", "upgrade.json$ 1", "none", /the host rebooted/],
  ["the judge has begun", "upgrade.json$ 2", "none", /the host rebooted/],
  ["the link is switched", "tugd/current$ 1", "none", /the host rebooted/],
  ["the units are installed", "service$ 1", "none", /the host rebooted/],
  ["the new version runs", "upgrade-proof.json$ 1", "none", /the host rebooted/],
  ["a version that crashes is switched to", "tugd/current$ 1", "crashes", /the host rebooted/],
  ["a failure is recorded", "upgrade.json$ 3", "crashes", /it ended with exit code 1/],
  ["the link is switched back", "tugd/current$ 2", "crashes", /it ended with exit code 1/],
  ["a pass is recorded", "upgrade.json$ 3", "none"],
] as const;

withFleet("a power cut", { a: "daemon" }, {}, (fleet) => {
  beforeAll(async () => {
    const { a } = fleet().nodes;
    copyFileSync(new URL("halt-at.cjs", import.meta.url), join(a.shared, "halt-at.cjs"));
    // A sandboxed unit gets a /proc of its own, with the machine's boot id in place of this host's.
    await a.shOk(`
      for unit in tugd-agent tugd-upgrade; do
        mkdir -p /etc/systemd/system/$unit.service.d
        printf '[Service]\\nBindReadOnlyPaths=/lab/boot_id:/proc/sys/kernel/random/boot_id\\n' >/etc/systemd/system/$unit.service.d/boot.conf
      done
      systemctl daemon-reload`);
    await a.shOk("echo NODE_OPTIONS=--require=/lab/halt-at.cjs >/etc/default/tugd; systemctl restart tugd-agent");
  });

  for (const [at, [step, rename, flaw, reason]] of CUTS.entries())
    test(`once ${step} ends on ${reason ? "the old" : "the new"} version`, async () => {
      const { nodes, upgrade, versionsOf } = fleet();
      const [[before], version] = [await versionsOf("a"), `90.${at}.0`];
      const ids = await nodes.a.host.containerIds("site");
      await nodes.a.shOk(`printf %s '${rename}' >/run/halt-at`);
      const upgrading = upgrade(await packageOf(version, { flaw }), "--json");
      await nodes.a.shOk("until [ -e /run/halted ]; do sleep 0.05; done");

      await nodes.a.reboot({ powerCut: true });

      const runs = reason ? before : version;
      expect((await upgrading).json()).toMatchObject({
        state: reason ? "halted" : "completed",
        nodes: [{ version: runs, detail: reason ? expect.stringMatching(reason) : "" }],
      });
      expect(await versionsOf("a")).toEqual([runs]);
      expect([await nodes.a.host.get(PAGE), await nodes.a.host.containerIds("site")]).toEqual(["served", ids]);
    });
});
