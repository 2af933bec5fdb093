// How a run is spoken of. This file imports no code, so that the dashboard can use it in the browser.
import type { RunStatus } from "./runs.ts";

export function runTitle({ kind, name }: Pick<RunStatus, "kind" | "name">): string {
  return { schedule: `The schedule ${name}`, backup: "The backup", proof: "The proof of the backup" }[kind];
}

/** One that has failed is told as that. */
export function isOverdue({ overdue_at, last }: RunStatus, now: number): boolean {
  return overdue_at !== undefined && now > overdue_at && last?.ok !== false;
}
