import { formatAge } from "../../core/duration.ts";
import { shortSha } from "../../core/text.ts";
import type { Drift, NodeStackView } from "../../protocol/fleet.ts";

export { reason } from "../../protocol/standing.ts";

const BRIEF_CHARS = 120;

export function age(now: number, at: number | null): string {
  return at === null ? "-" : formatAge(now - at);
}

export function shaCell(sha: string | null): string {
  return sha ? shortSha(sha) : "-";
}

export function pairsCell(pairs: Readonly<Record<string, string>>): string {
  return (
    Object.entries(pairs)
      .map(([key, value]) => `${key}=${value}`)
      .join(",") || "-"
  );
}

/** Short enough for a table's last column. */
export function brief(text: string, maxChars = BRIEF_CHARS): string {
  return text.length > maxChars ? `${text.slice(0, maxChars - 1)}…` : text;
}

export function driftLine({ env_id, stack, detail }: Drift): string {
  return `Drift in ${stack ? `${stack} (${env_id})` : env_id}: ${detail}`;
}

export function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

/** What runs there now, whatever became of the last attempt. */
export function runningText(running: NodeStackView["running"] | undefined): string {
  return running ? `${shortSha(running.sha)}, ${running.health}` : "nothing";
}

/** How an attempt went, or the step that it is in. */
export function attemptWord({ state, step }: NonNullable<NodeStackView["attempt"]>): string {
  return state === "working" ? (step ?? state) : state;
}
