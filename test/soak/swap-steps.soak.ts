import { expect, test } from "vitest";
import { killAt } from "../e2e/release/crash-fixture.ts";
import { newSite, onScene, site } from "../e2e/swap/fixture.ts";
import { failures, fromNamespace, leftBySwaps, nginx, underLoad, webApp } from "../lab/web/web.ts";

const MOST_MS = 30 * 60_000;
/** The steps before this one only stage the release. */
const FIRST_STEP = 6;

for (const engine of ["20.10", "28"]) {
  onScene(
    "after kill -9",
    engine,
    (scene) => {
      test("at every step of a swap, no request fails and the next tick finishes it", {
        timeout: MOST_MS,
      }, async () => {
        const { host, outside } = scene();
        const stack = newSite(host);
        const project = (version: number) =>
          site({
            web: webApp(String(version), { ports: ["8080:80"] }),
            proxy: nginx("web", { ports: ["8081:80"], depends_on: ["web"] }),
          });
        await stack.applied(project(0));
        const at = (port: number) => ({ url: `http://${host.address}:${port}/`, rate: 20 });
        const load = await underLoad(
          fromNamespace(outside.spawn, { outside: at(8080), proxied: at(8081) }),
          fromNamespace(host.spawn, { loopback: { url: "http://127.0.0.1:8080/", rate: 20 } }),
        );
        const killedIn = new Set<string>();

        for (
          let step = FIRST_STEP;
          (await stack.tugd(stack.write(project(step)), killAt(step))).exitCode !== 0;
          step++
        ) {
          const { swaps, intent } = JSON.parse(stack.read("state.json"));
          killedIn.add(swaps.web?.step);
          const tick = await stack.tick();
          expect(tick.exitCode, tick.output).toBe(0);
          expect([failures(await load.sinceLast()), await leftBySwaps(host)], `step ${step}`).toEqual([{}, []]);
          if (intent) expect(await outside.get(at(8081).url)).toMatch(new RegExp(`^${step} `));
        }
        expect(failures(await load.stop())).toEqual({});
        expect([...killedIn]).toEqual(expect.arrayContaining(["spare", "drain", "replace", "end"]));
      });
    },
    { runc: true },
  );
}
