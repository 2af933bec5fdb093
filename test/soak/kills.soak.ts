import { setTimeout as delay } from "node:timers/promises";
import { expect, test } from "vitest";
import { expectRecovery, seeded, version } from "../e2e/release/crash-fixture.ts";
import { onEachCompose } from "../e2e/release/fixture.ts";
import { composeVersions } from "../lab/index.ts";

const KILLS = Math.ceil(Number(process.env.TUGD_SOAK_KILLS) / composeVersions.length);
const MOST_MS_PER_KILL = 300_000;

onEachCompose("kill -9 at a random moment of a real deploy", (host) => {
  test(`ends on the old release or the new, healthy and with its data, ${KILLS} times`, {
    timeout: (KILLS + 1) * MOST_MS_PER_KILL,
  }, async () => {
    const stack = await seeded(host());
    const ended = { old: 0, new: 0, "not killed in time": 0 };
    let runs = "0";
    let deployMs: number | undefined;
    for (let round = 1; ended.old + ended.new < KILLS; round++) {
      // The first deploy is left to finish, and so tells how long one takes.
      const healthy = round === 1 || Math.random() < 0.75;
      const next = String(round);
      const beganMs = performance.now();
      const apply = host().spawnTugd(stack.write(version(next, { healthy, job: Math.random() < 0.3 })), {
        env: stack.env,
      });
      const afterMs = deployMs === undefined ? MOST_MS_PER_KILL : Math.random() * deployMs;
      const finished = await Promise.race([apply.exited, delay(afterMs, undefined, { ref: false })]);
      if (finished && healthy) deployMs = performance.now() - beganMs;
      const { signal } = await apply.stop("SIGKILL");

      runs = await expectRecovery(stack, healthy ? [runs, next] : [runs], next);
      expect((await stack.inspect("app")).State.Status).toBe("running");
      expect((await stack.status()).applied_sha).toBe((await stack.status()).sha);
      ended[signal !== "SIGKILL" ? "not killed in time" : runs === next ? "new" : "old"]++;
    }
    const jobs = stack.list("data/data").includes("jobs") ? stack.read("data/data/jobs").trim().split("\n") : [];
    expect(jobs).toEqual([...new Set(jobs)]);
    process.stdout.write(`${KILLS} kills: ${JSON.stringify(ended)}\n`);
  });
});
