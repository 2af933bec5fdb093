import { Books } from "./backups/books.ts";
import { BackupStory } from "./backups/story.ts";
import { converge } from "./checks/convergence.ts";
import { watchInvariants } from "./checks/invariants.ts";
import { Faults } from "./faults.ts";
import { Fleet } from "./fleet.ts";
import { Violation, type World } from "./kernel/world.ts";
import { Operator, PLAN } from "./operator.ts";
import { Workload } from "./workload.ts";

const FAULTY_MS = 45_000;
/** The hub's events that show a path to have been taken. */
const PATHS = {
  "move.begun": "move begun",
  "stack.loss_accepted": "loss accepted",
  "node.fenced": "fence",
  "node.unfenced": "fenced node enrolled again",
  "rollout.cleared": "clearance",
  "rollout.faulted": "lockstep fault",
  "rollout.completed": "rollout completed",
  "rollout.halted": "rollout halted",
};

async function story(operator: Operator, faults: Faults) {
  const { world, hosts, latecomers } = operator.fleet;
  await operator.setUp();
  const listed = async () => Object.keys((await operator.call("GET", PLAN)).plan.nodes).length;
  do await world.scheduler.sleep(2000);
  while ((await listed()) < hosts.length - latecomers.size);
  const workload = new Workload(operator);
  void faults.run();
  await workload.run(world.nowMs + FAULTY_MS);
  faults.stop();
  await workload.ended();
  await converge(operator);
}

/** One run, from an empty hub to a fleet at rest. The platform must have entered `world`. */
export async function simulate(world: World, isAboutBackups = false) {
  const fleet = new Fleet(world);
  const operator = new Operator(fleet);
  const faults = new Faults(operator);
  const books = isAboutBackups ? new Books(fleet) : undefined;
  const check = books ? () => books.check() : watchInvariants(operator);
  const told = books ? new BackupStory(operator, books).run(faults) : story(operator, faults);
  const error = await world.scheduler.drive(told, check).catch((thrown) => thrown);
  const invariant = error instanceof Violation ? error.invariant : "simulation";
  const { db } = fleet.hubs.database;
  for (const { kind, detail } of await db.selectFrom("events").select(["kind", "detail"]).execute()) {
    if (PATHS[kind]) world.count(PATHS[kind]);
    if (kind === "plan.saved" && detail.includes("moves")) world.count("move");
  }
  fleet.hubs.database.giveUp();
  return {
    violation: error && { invariant, detail: error instanceof Violation ? error.message : error.stack },
    digest: world.digest(),
    counts: { ...world.counts, step: world.scheduler.steps, second: Math.round(world.nowMs / 1000) },
    writes: [...faults.writes.keys()],
    crashed: [...faults.crashed],
  };
}
