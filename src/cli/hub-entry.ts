import type { Command } from "commander";
import type { CommandEntry } from "./commands.ts";
import { createProgram, runProgram } from "./run.ts";

export { wasTypicalRun } from "./typical-run.ts";

const hubCommands: Record<string, CommandEntry> = {
  install: { summary: "Set the hub up as a service, or upgrade it", load: () => import("./hub/install.ts") },
  serve: { summary: "Run the hub", load: () => import("./hub/serve.ts") },
  "add-package": {
    summary: "Give the hub a package for nodes of another architecture",
    load: () => import("./hub/add-package.ts"),
  },
  backup: { summary: "Write a consistent backup, also while the hub serves", load: () => import("./hub/backup.ts") },
  restore: { summary: "Make a new hub from a backup, on SQLite or PostgreSQL", load: () => import("./hub/restore.ts") },
  review: { summary: "Compare a restored hub with its nodes, and accept it", load: () => import("./hub/review.ts") },
  "rotate-key": {
    summary: "Change the master key, also while the hub serves",
    load: () => import("./hub/rotate-key.ts"),
  },
  "vault-setup": { summary: "Make a real OpenBao or Vault trust the hub", load: () => import("./hub/vault-setup.ts") },
};

export async function buildProgram(commands = hubCommands): Promise<Command> {
  const program = createProgram();
  const hub = program.command("hub").description("Run and look after the hub");
  for (const [name, { summary, load }] of Object.entries(commands)) {
    (await load()).define(hub.command(name).description(summary));
  }
  (await import("./hub/read-source.ts")).define(hub.command("read-source", { hidden: true }));
  return program;
}

export function main(args: readonly string[]): Promise<void> {
  // A hub starts this for each commit, and it needs none of what the others load.
  const commands = args[1] === "read-source" ? {} : hubCommands;
  return runProgram(() => buildProgram(commands), args);
}
