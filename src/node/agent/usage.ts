// A node's load, memory and disks. The hub stores a check-in whenever it differs from the last, so a figure stays as it
// was told until it has really moved.
import type { Space } from "../../platform/disk.ts";
import type { Usage } from "../../protocol/checkin.ts";
import { DISK_FREED_PERCENT, DISK_FULL_PERCENT } from "../../protocol/notify.ts";
import type { Node } from "../stack/node.ts";
import type { AgentState } from "./memory.ts";

/** Load and memory swing with every deploy, and are told anew at most this often. */
const SWINGS_EVERY_MS = 300_000;
const STEPS = { loadPerCpu: 0.25, memoryPercent: 5, diskPercent: 2 };

export interface Measured {
  /** Where images go. An engine in a virtual machine has its folders out of sight, and then it is tugd's own. */
  readonly freeBytes: number | null;
  readonly usage: Usage;
}

export async function measure(node: Node, engine: AgentState["engine"]): Promise<Measured> {
  const roots = engine ? [engine.root, ...(engine.other_roots ?? [])] : [];
  const spaceAt = (path: string): Promise<Space[]> =>
    node.disk.space(path).then(
      (space) => [space],
      () => [],
    );
  const [own = [], ...others] = await Promise.all([node.stateDir, ...roots].map(spaceAt));
  const forImages = others.flat().length > 0 ? others.flat() : own;
  const [fullest] = [...own, ...others.flat()]
    .map(({ usedBytes, freeBytes }) => ({ bytes: usedBytes + freeBytes, share: usedBytes / (usedBytes + freeBytes) }))
    .filter(({ bytes }) => bytes > 0)
    .sort((a, b) => b.share - a.share);
  return {
    freeBytes: forImages.length > 0 ? Math.min(...forImages.map(({ freeBytes }) => freeBytes)) : null,
    usage: {
      ...node.load?.(),
      ...(fullest && { disk_bytes: fullest.bytes, disk_percent: Math.ceil(fullest.share * 100) }),
    },
  };
}

/** What to tell, given what was told last. */
export function steadied(told: AgentState["usage"], usage: Usage, nowMs: number): NonNullable<AgentState["usage"]> {
  if (!told) return { figures: usage, at_ms: nowMs };
  const { figures } = told;
  const hasMoved = (name: keyof Usage, step: number): boolean =>
    usage[name] !== figures[name] && !(Math.abs((usage[name] ?? Number.NaN) - (figures[name] ?? Number.NaN)) < step);
  const [was = 0, is = 0] = [figures.disk_percent, usage.disk_percent];
  const isDiskNews =
    hasMoved("disk_percent", STEPS.diskPercent) ||
    (was < DISK_FULL_PERCENT && is >= DISK_FULL_PERCENT) ||
    (was > DISK_FREED_PERCENT && is <= DISK_FREED_PERCENT);
  const hasSwung =
    hasMoved("load", STEPS.loadPerCpu * (usage.cpus ?? 1)) ||
    hasMoved("memory_percent", STEPS.memoryPercent) ||
    hasMoved("cpus", 1);
  const isDue = hasSwung && Math.abs(nowMs - told.at_ms) >= SWINGS_EVERY_MS;
  return isDiskNews || isDue ? { figures: usage, at_ms: nowMs } : told;
}
