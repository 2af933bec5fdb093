import { setTimeout as delay } from "node:timers/promises";
import { expect, test } from "vitest";
import { descendants } from "../bench/processes.mjs";
import { expectRecovery, seeded, version } from "../e2e/release/crash-fixture.ts";
import { healthcheck, onEachCompose } from "../e2e/release/fixture.ts";
import { signal } from "../lab/cleanup.mjs";
import { composeVersions } from "../lab/index.ts";

const KILLS = Math.ceil(Number(process.env.TUGD_SOAK_KILLS) / composeVersions.length);
const KILLS_TO_MEET_EVERY_END = 50;
const MOST_MS_PER_KILL = 300_000;

function checkedVersion(name: string, { healthy, job }) {
  const project = version(name, { healthy, job });
  Object.assign(project.services.app, { healthcheck: healthcheck(String(healthy), { interval: "300ms" }) });
  return project;
}

/** As systemd does when a unit's main process dies. Gives the number of processes that tugd had started. */
function killWithChildren(apply) {
  if (!apply.running) return 0;
  // Frozen, it can neither start another nor free the id of one that has ended.
  apply.kill("SIGSTOP");
  let children: number[] = [];
  try {
    children = descendants(apply.pid);
  } catch {
    // One ended while they were listed, which leaves a plain kill.
  }
  for (const pid of children) signal(pid, "SIGKILL");
  return children.length;
}

onEachCompose(
  "kill -9 at a random moment of a real deploy",
  (host) => {
    test(`ends on the old release or the new, healthy and with its data, ${KILLS} times`, {
      timeout: (KILLS + 1) * MOST_MS_PER_KILL,
    }, async () => {
      const stack = await seeded(host());
      const ended = { old: 0, new: 0, "not killed": 0, "Compose killed too": 0, "in a rollback": 0 };
      let runs = "0";
      let deployMs = 0;
      for (let round = 1; ended.old + ended.new < KILLS; round++) {
        // Every tenth deploy is left to finish, and so tells how long one takes at the present load.
        const timed = round % 10 === 1;
        const healthy = timed || Math.random() < 0.6;
        const next = String(round);
        const beganMs = performance.now();
        const apply = host().spawnTugd(stack.write(checkedVersion(next, { healthy, job: Math.random() < 0.3 })), {
          env: stack.env,
        });
        // An unhealthy version takes two deploys: its own, and the way back.
        const afterMs = timed ? MOST_MS_PER_KILL : Math.random() * deployMs * (healthy ? 1 : 2.5);
        await Promise.race([apply.exited, delay(afterMs, undefined, { ref: false })]);
        if (timed) deployMs = performance.now() - beganMs;
        if (Math.random() < 0.5 && killWithChildren(apply) > 0) ended["Compose killed too"]++;
        const stopped = await apply.stop("SIGKILL");
        const killed = stopped.signal === "SIGKILL";
        if (killed && stopped.output.includes("Restoring")) ended["in a rollback"]++;
        if (!killed) expect(stopped.exitCode, stopped.output).toBe(healthy ? 0 : 1);

        runs = await expectRecovery(stack, healthy ? [next, ...(killed ? [runs] : [])] : [runs], next);
        const { State } = await stack.inspect("app");
        expect([State.Status, State.Health?.Status]).toEqual(["running", "healthy"]);
        const containers = await host().docker(["ps", "-aq", "-f", "label=com.docker.compose.service=app"]);
        expect(containers.split("\n")).toHaveLength(1);
        const { sha, applied_sha } = await stack.status();
        expect(applied_sha).toBe(sha);
        ended[killed ? (runs === next ? "new" : "old") : "not killed"]++;
      }
      const jobs = stack.list("data/data").includes("jobs") ? stack.read("data/data/jobs").trim().split("\n") : [];
      expect(jobs).toEqual([...new Set(jobs)]);
      process.stdout.write(`${KILLS} kills: ${JSON.stringify(ended)}\n`);
      if (KILLS >= KILLS_TO_MEET_EVERY_END) expect(Object.values(ended)).not.toContain(0);
    });
  },
  { runc: true },
);
