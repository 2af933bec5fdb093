import { expect, test } from "vitest";
import { killAt } from "../e2e/release/crash-fixture.ts";
import { newStack } from "../e2e/release/fixture.ts";
import { onScene, site } from "../e2e/swap/fixture.ts";
import { until } from "../lab/index.ts";
import { failures, fromNamespace, leftBySwaps, nginx, underLoad, webApp } from "../lab/web/web.ts";

const MOST_MS = 30 * 60_000;
/** The steps before this one only stage the release. */
const FIRST_STEP = 9;

function project(version: number | string) {
  const restart = "unless-stopped";
  return site({
    web: webApp(String(version), { ports: ["8080:80"], restart }),
    proxy: nginx("web", { ports: ["8081:80"], depends_on: ["web"], restart }),
  });
}

for (const engine of ["20.10", "28"]) {
  onScene(
    "a swap that is cut off",
    engine,
    (scene) => {
      const at = (port: number) => ({ url: `http://${scene().host.address}:${port}/`, rate: 20 });
      let stack: ReturnType<typeof newStack>;
      const journal = () => JSON.parse(stack.read("state.json"));
      async function begin() {
        if (stack) return;
        stack = newStack(scene().host);
        await stack.applied(project(0));
      }

      test("by kill -9 at any step fails no request, and the next tick finishes it", { timeout: MOST_MS }, async () => {
        const { host, outside } = scene();
        await begin();
        const load = await underLoad(
          fromNamespace(outside.spawn, { outside: at(8080), proxied: at(8081) }),
          fromNamespace(host.spawn, { loopback: { url: "http://127.0.0.1:8080/", rate: 20 } }),
        );
        const killedIn: (string | undefined)[] = [];

        for (
          let step = FIRST_STEP;
          (await stack.tugd(stack.write(project(step)), killAt(step))).exitCode !== 0;
          step++
        ) {
          const { swaps, intent } = journal();
          killedIn.push(swaps.web?.step);
          const tick = await stack.tick();
          expect(tick.exitCode, tick.output).toBe(0);
          expect([failures(await load.sinceLast()), await leftBySwaps(host)], `step ${step}`).toEqual([{}, []]);
          if (intent) expect(await outside.get(at(8081).url)).toMatch(new RegExp(`^${step} `));
        }
        expect(failures(await load.stop())).toEqual({});
        expect([killedIn[0], ...new Set(killedIn)]).toEqual([undefined, undefined, "spare", "drain", "replace", "end"]);
      });

      test("by a spare that stands still until its listen queue overflows fails no request", async () => {
        const { host, outside } = scene();
        const own = newStack(host);
        const narrow = (version: string, settle_s: number) =>
          site(
            {
              web: webApp(version, { ports: ["8180:80"], environment: { BACKLOG: "1" } }),
              proxy: nginx("web", { ports: ["8181:80"], depends_on: ["web"] }),
            },
            { drain_s: 30, settle_s },
          );
        const reaches = (step: string) =>
          until(() => JSON.parse(own.read("state.json")).swaps.web?.step === step, { intervalMs: 10 });
        const signal = (name: string) => host.docker(["kill", "--signal", name, `${own.name}-web-spare`]);
        await own.applied(narrow("1", 0));
        const load = await underLoad(fromNamespace(outside.spawn, { outside: at(8180), proxied: at(8181) }));

        const applying = own.applied(narrow("2", 1));
        await reaches("replace");
        await signal("STOP");
        await reaches("end");
        await signal("CONT");
        await applying;

        expect([failures(await load.stop()), await leftBySwaps(host)]).toEqual([{}, []]);
      });

      test("by a restart of the engine leaves no rule, and the next tick finishes it", {
        timeout: MOST_MS,
      }, async () => {
        const { host, outside } = scene();
        await begin();

        for (const step of ["drain", "replace"]) {
          const applying = stack.apply(project(step));
          await until(() => journal().swaps.web?.step === step, { intervalMs: 10 });
          await host.stopEngine();
          await applying;
          await host.startEngine();
          expect((await leftBySwaps(host)).filter((left) => left.startsWith("-A"))).toEqual([]);

          const tick = await stack.tick();

          expect([tick.exitCode, await leftBySwaps(host)], tick.output).toEqual([0, []]);
          for (const port of [8080, 8081]) await until(async () => (await outside.get(at(port).url)).startsWith(step));
        }
      });
    },
    { runc: true },
  );
}
