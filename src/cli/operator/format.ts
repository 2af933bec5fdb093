import { formatAge } from "../../core/duration.ts";
import { shortSha, someOf } from "../../core/text.ts";

const BRIEF_CHARS = 120;
const NOTES_SHOWN = 20;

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

/** A reason, led by its code. */
export function reason({
  code,
  detail,
}: {
  readonly code?: string | null | undefined;
  readonly detail: string;
}): string {
  return code && !detail.startsWith(code) ? `${code}: ${detail}` : detail;
}

/** Short enough for a table's last column. */
export function brief(text: string, maxChars = BRIEF_CHARS): string {
  return text.length > maxChars ? `${text.slice(0, maxChars - 1)}…` : text;
}

export function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

/** What nodes that succeeded had to add. Most say the same, and share a line. */
export function notesOf(nodes: readonly { readonly node_id: string; readonly detail: string }[]): string[] {
  const sayers = new Map<string, string[]>();
  for (const { node_id, detail } of nodes) {
    if (detail && !sayers.get(detail)?.push(node_id)) sayers.set(detail, [node_id]);
  }
  return [...sayers].slice(0, NOTES_SHOWN).map(([detail, ids]) => `On ${someOf(ids)}: ${detail}`);
}
