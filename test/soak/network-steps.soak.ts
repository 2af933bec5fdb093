import { expect, test } from "vitest";
import { killAt } from "../e2e/release/crash-fixture.ts";
import { newStack, onEachCompose, service } from "../e2e/release/fixture.ts";

onEachCompose("after kill -9", (host) => {
  test("at every step of remaking a network, each replica gets its anonymous volume back", async () => {
    const stack = newStack(host());
    const project = (mtu: number) => ({
      services: {
        db: service({
          network_mode: undefined,
          networks: ["net"],
          volumes: ["/own"],
          scale: 2,
          environment: { MTU: String(mtu) },
        }),
      },
      top: { networks: { net: { driver_opts: { "com.docker.network.driver.mtu": String(mtu) } } } },
    });
    const inEach = async (script: (at: number) => string) => {
      const ids = (await host().docker(["ps", "-q", "-f", `name=${stack.name}-db-`])).split("\n");
      return (await Promise.all(ids.map((id, at) => host().docker(["exec", id, "sh", "-c", script(at)])))).sort();
    };
    await stack.applied(project(1400));
    await inEach((at) => `printf ${at} > /own/x`);

    // The steps before this one only stage the release.
    let step = 6;
    for (; (await stack.tugd(stack.write(project(1400 - step)), killAt(step))).exitCode !== 0; step++) {
      const tick = await stack.tick();
      expect(tick.exitCode, tick.output).toBe(0);
      const seen = await inEach(() => 'cat /own/x; [ $MTU = $(cat /sys/class/net/eth0/mtu) ] && printf " fits"');
      expect(seen, `step ${step}`).toEqual(["0 fits", "1 fits"]);
    }
    expect(step).toBeGreaterThan(16);
  });
});
