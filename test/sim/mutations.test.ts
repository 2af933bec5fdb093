import { expect, test } from "vitest";
import { buildSimulation, seedRange } from "./campaign.mjs";

const LOADED_MACHINE_MS = 3_600_000;

/** Has every run dwell on the order that the rule guards, so that far fewer are needed. */
const favouring = (order: string) => ({
  file: "test/sim/workload.ts",
  from: "[favourite]: WEIGHTS[favourite] + 8",
  to: `${order}: 40`,
});

const MUTATIONS = [
  {
    rule: "a placed stack runs with restart policy `no`",
    invariant: "single owner",
    edits: [
      {
        file: "src/node/stack/steps/start-file.ts",
        from: "placed ? withoutRestart(service) : service",
        to: "service",
      },
      { file: "src/node/gates/placement/pin.ts", from: 'await host.engine.setRestartPolicy(id, "no");', to: "" },
      favouring("fence"),
    ],
  },
  {
    rule: "a stack that runs on one node is not given to another",
    invariant: "single owner",
    edits: [
      { file: "src/hub/placement/rules/save.ts", from: "state.running && !isOwner(after, service, node)", to: "false" },
      { file: "src/hub/placement/rules/reserve.ts", from: "intrusion(answered) ?? ", to: "" },
      favouring("replan"),
    ],
  },
  {
    rule: "a held release waits for its clearance",
    invariant: "clearance",
    edits: [
      { file: "src/node/gates/lockstep/member.ts", from: ' && member.seat.stage === "switch"', to: "" },
      { file: "src/node/stack/steps/deploy.ts", from: "await target.gate?.confirm(release, signal);", to: "" },
      favouring("lockstep"),
    ],
  },
  {
    rule: "crash recovery needs a fresh confirmation",
    invariant: "clearance",
    edits: [
      { file: "src/node/stack/steps/finish.ts", from: "if (!intent.gated) return true;", to: "return true;" },
      favouring("lockstep"),
      { file: "test/sim/faults.ts", from: "aimChance = random.pick([0, 0.1, 0.25])", to: "aimChance = 0.5" },
    ],
  },
  {
    rule: "a deploy counts only once it is healthy",
    invariant: "true reports",
    edits: [
      {
        file: "src/node/stack/steps/start.ts",
        from: "if (!findings.every(isGood)) throw await unhealthy(stack, findings);",
        to: "",
      },
      { file: "test/sim/stacks.ts", from: "unhealthy: 1 }", to: "unhealthy: 10 }" },
      favouring("publish"),
    ],
  },
  {
    rule: "a repair counts only once it is healthy",
    invariant: "true reports",
    edits: [
      {
        file: "src/node/stack/steps/repair.ts",
        from: "const own = await noteEndings(",
        to: "return healthyResult(stack); const own = await noteEndings(",
      },
    ],
  },
  {
    rule: "a changed file is kept before the bundle replaces it",
    invariant: "data",
    edits: [{ file: "src/node/stack/data/seed.ts", from: "await this.#keep(file.path);", to: ";" }],
  },
  {
    rule: "a service starts only with the data that it had",
    invariant: "no start on missing data",
    edits: [
      { file: "src/node/stack/data/observe.ts", from: "if (absence) absences.set(source, absence);", to: "" },
      { file: "test/sim/faults.ts", from: "deleteVolumes: 5,", to: "deleteVolumes: 30," },
    ],
  },
  {
    rule: "a node reads only the secrets that its stacks name",
    invariant: "assigned secrets",
    edits: [
      {
        file: "src/hub/secrets/builtin-routes.ts",
        from: "!(await readablePaths(hub.db, nodeId)).includes(path)",
        to: "false",
      },
      favouring("pry"),
    ],
  },
  {
    rule: "a container's output is redacted",
    invariant: "secrets",
    edits: [
      {
        file: "src/node/stack/health/container-logs.ts",
        from: "node.redactor.redactOutput(text.trimEnd())",
        to: "text",
      },
    ],
  },
];

for (const { rule, invariant, edits } of MUTATIONS) {
  test(`without the rule that ${rule}, the simulation breaks "${invariant}"`, {
    timeout: LOADED_MACHINE_MS,
  }, async () => {
    const simulation = await buildSimulation(edits);
    const isCaught = ({ violation }) => violation?.invariant === invariant;
    const results = await simulation
      .run(seedRange(1, 400), { processes: 1, onResult: isCaught })
      .finally(simulation.remove);
    expect(results.some(isCaught)).toBe(true);
  });
}
