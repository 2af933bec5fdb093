// The faults are in test/scenarios/upgrades.test.ts, and under real systemd in test/soak/upgrades.soak.ts.
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith } from "../lab/index.ts";
import { containersOn, type Fleet, packageOf, startFleet } from "./upgrade-fleet.ts";

describeWith(["engine", "network", "mmdebstrap"], "an upgrade under real systemd", () => {
  let fleet: Fleet;
  beforeAll(async () => {
    fleet = await startFleet({ web: "daemon" });
  });
  afterAll(() => fleet.stop());

  test("takes a good version, goes back from one that crashes, and touches no container", async () => {
    const before = await containersOn(fleet.nodes.web);
    const [good, bad] = await Promise.all([packageOf("90.0.0"), packageOf("91.0.0", { flaw: "crashes" })]);

    const upgraded = await fleet.upgrade(good);
    expect(upgraded.output).toMatch(/tugd 90.0.0: completed/);
    expect([upgraded.exitCode, await fleet.versionsOf("web")]).toEqual([0, ["90.0.0"]]);

    const failed = await fleet.upgrade(bad);
    expect(failed.stderr).toContain("91.0.0 failed its trial: it ended with exit code 1. 90.0.0 runs again.");
    expect([failed.exitCode, await fleet.versionsOf("web")]).toEqual([1, ["90.0.0"]]);
    expect(await fleet.nodes.web.property("tugd-agent", "ActiveState")).toBe("active");
    expect(await containersOn(fleet.nodes.web)).toEqual(before);
  });

  test("signs only a file that is a package, and never what the hub offers", async () => {
    const { hub, key } = fleet;
    expect(await hub.tugd(["node", "upgrade", "--sign", key, "--env", "prod"])).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining("never one that the hub offers"),
    });
    expect(await fleet.upgrade(key)).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("not a package") });
  });
});
