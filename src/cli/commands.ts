import type { CommandModule } from "./command.ts";

export interface CommandEntry {
  readonly summary: string;
  readonly load: () => Promise<CommandModule>;
}

// `tugd hub` is not here: it is bundled apart, so that no node loads the hub's code (see hub-entry.ts).

const node: Record<string, CommandEntry> = {};

const author: Record<string, CommandEntry> = {
  check: { summary: "Say whether a node would refuse a stack's folder", load: () => import("./author/check.ts") },
  pack: { summary: "Pack a stack's folder into a bundle", load: () => import("./author/pack.ts") },
  keygen: { summary: "Make a key for signing bundles", load: () => import("./author/keygen.ts") },
};

const operator: Record<string, CommandEntry> = {
  secret: { summary: "Set, list and delete secrets", load: () => import("./operator/secret.ts") },
  handoff: {
    summary: "Give a stack back, or move one to and from Terraform",
    load: () => import("./handoff/handoff.ts"),
  },
};

/** Every command, under the heading that `tugd --help` gives it. */
export const commandGroups: Record<string, Record<string, CommandEntry>> = {
  "On a node:": node,
  "For a stack's author:": author,
  "For an operator:": operator,
};
