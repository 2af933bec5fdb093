import { statSync } from "node:fs";
import { BaseSequencer, type TestSpecification } from "vitest/node";

/** Parts of paths, roughly from the slowest files down. Whatever matches none is quick, and fills the gaps at the end. */
const SLOW = [
  "sim/simulation",
  "three-hosts",
  "e2e/data/moves",
  "e2e/git/",
  "e2e/backup/",
  "e2e/swap/",
  "dashboard/stack",
  "npm-package",
  "e2e/demo",
  "dry-run",
  "e2e/handoff/",
  "sim/mutations",
  "e2e/release/",
  "e2e/systemd",
  "e2e/",
  "hub/",
  "fuzz/",
  "scenarios/moves",
];

function rank({ moduleId, project }: TestSpecification) {
  const index = SLOW.findIndex((part) => moduleId.slice(project.config.root.length).includes(part));
  return index === -1 ? SLOW.length : index;
}

const size = ({ moduleId }: TestSpecification) => statSync(moduleId).size;

/** A long file that starts late leaves a core idle. Vitest's own order needs the times of an earlier run. */
export class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    return files.toSorted((one, other) => rank(one) - rank(other) || size(other) - size(one));
  }
}
