import { join } from "node:path";
import { shellWord } from "../../core/shell.ts";
import type { Phase } from "./verify.ts";

export const FILES = {
  inventory: "inventory.json",
  importInventory: "import-inventory.json",
  tfvars: "handoff.tfvars.json",
  removed: "removed.tf.json",
  imports: "import.tf.json",
  containerImports: "import-containers.tf.json",
  commands: "commands.txt",
} as const;

export interface Situation {
  readonly namespace: string;
  readonly folder: string;
  readonly program: string;
  readonly allowUnrelated: boolean;
  readonly docker: boolean;
  readonly containers: boolean;
  /** There are objects that pass as they are: anything but a container. */
  readonly lasting: boolean;
}

const RELEASE_RECEIPT = "agent-release.receipt.json";

/** The commands of each phase, for a person to run in order. */
export function runbook(situation: Situation): string {
  const steps = [release, takeOver, giveBack, importAgain, recreateContainers, zeroChange, seal]
    .map((step) => step(situation))
    .filter((lines) => lines.length > 0)
    .map(([title, ...lines], index) => [`## ${index + 1}. ${title}`, ...lines].join("\n"));
  const opening = [
    `# The handoff of ${situation.namespace}. Run one step at a time, in the root module's folder.`,
    "# Add your usual -var and -var-file options. Plans hold secrets: keep them private.",
    "umask 077",
  ];
  return `${[opening.join("\n"), ...steps].join("\n\n")}\n`;
}

function file({ folder }: Situation, name: string): string {
  return shellWord(join(folder, name));
}

/** One chain, so that a pasted block cannot apply a plan that was refused. */
function planAndVerify(situation: Situation, phase: Phase, inventory: string): string {
  const { program, allowUnrelated } = situation;
  const [plan, json, receipt] = ["tfplan", "plan.json", "receipt.json"].map((end) =>
    file(situation, `${phase}.${end}`),
  );
  const options = `--inventory ${file(situation, inventory)} --plan-json ${json} --destination ${receipt}`;
  return [
    `${program} plan -out=${plan}`,
    `${program} show -json ${plan} > ${json}`,
    `tugd handoff verify --phase ${phase} ${options}${allowUnrelated ? " --allow-unrelated" : ""}`,
    ...(phase === "zero-change" ? [] : [`${program} apply ${plan}`]),
  ].join(" &&\n  ");
}

function release(situation: Situation): string[] {
  return [
    "release: the state forgets the objects, and nothing is destroyed",
    `${situation.program} apply -refresh-only`,
    `# Take the resources that ${FILES.removed} names out of the configuration, and keep them for the way back.`,
    `cp ${file(situation, FILES.removed)} tugd-removed.tf.json`,
    planAndVerify(situation, "release", FILES.inventory),
  ];
}

function takeOver(situation: Situation): string[] {
  if (!situation.docker) return ["The new owner takes over", "# Start it only now: two owners must never overlap."];
  return [
    "tugd takes over, on the node",
    `tugd adopt ${situation.namespace} --inventory ${file(situation, FILES.inventory)} --release-plan ${file(situation, "release.receipt.json")}`,
    "# Then apply or publish the stack, with these volumes and networks as `external` in its Compose file.",
  ];
}

function giveBack(situation: Situation): string[] {
  if (!situation.docker) {
    return ["The way back: the new owner lets go", `# Save its release receipt in this folder as ${RELEASE_RECEIPT}.`];
  }
  return [
    "The way back: tugd lets go, on the node",
    `tugd handoff release ${situation.namespace} --destination ${file(situation, RELEASE_RECEIPT)}`,
  ];
}

/** Starts a chain, so that a pasted block cannot take the objects back from an owner that has not let go. */
function onceReleased(situation: Situation): string {
  return `grep '"reconciliation_released" *: *true' ${file(situation, RELEASE_RECEIPT)} &&`;
}

function importAgain(situation: Situation): string[] {
  const { containers, lasting } = situation;
  if (!lasting) return [];
  return [
    "import: the state takes the objects back as they are",
    `# Put the resources back into the configuration${containers ? ", except the containers" : ""}.`,
    "rm tugd-removed.tf.json",
    `cp ${file(situation, FILES.imports)} tugd-import.tf.json`,
    onceReleased(situation),
    planAndVerify(situation, "import", containers ? FILES.importInventory : FILES.inventory),
  ];
}

function recreateContainers(situation: Situation): string[] {
  const { containers, namespace, program } = situation;
  if (!containers) return [];
  return [
    "The containers are created anew, on the same volumes",
    "# If tugd never deployed, the old ones still run. To keep those instead, give each `ignore_changes = all`",
    `# and import them with ${FILES.containerImports}.`,
    "# Put the containers back into the configuration. Never run `down` with --volumes.",
    "# This stops unless the engine has the stack. If the node is another machine, run `down` there and apply here.",
    "rm -f tugd-removed.tf.json",
    onceReleased(situation),
    `docker ps --all --quiet --filter label=com.docker.compose.project=${namespace} | grep . &&`,
    `docker compose -p ${namespace} down &&`,
    `${program} apply`,
  ];
}

function zeroChange(situation: Situation): string[] {
  return [
    "zero-change: the configuration, the state and the objects agree",
    "rm -f tugd-import.tf.json",
    `${situation.program} apply -refresh-only`,
    planAndVerify(situation, "zero-change", FILES.inventory),
  ];
}

function seal(situation: Situation): string[] {
  const options = {
    inventory: FILES.inventory,
    "release-plan": "release.receipt.json",
    "rollback-plan": "zero-change.receipt.json",
    "release-receipt": RELEASE_RECEIPT,
    destination: "transition.receipt.json",
  };
  const words = Object.entries(options).map(([flag, name]) => `--${flag} ${file(situation, name)}`);
  return ["seal: one receipt for the round trip", `tugd handoff seal ${words.join(" ")}`];
}
