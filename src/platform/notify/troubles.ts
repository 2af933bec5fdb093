// What is worth a message, and what ends it.
import type { EventKind } from "../../protocol/events.ts";
import { DEFAULT_KINDS } from "../../protocol/notify.ts";

export interface TroubleKind {
  /** `%` stands for the stack. */
  readonly title: string;
  readonly recovery: { readonly kind: EventKind; readonly title: string };
  /** Ends it too. */
  readonly alsoEndedBy?: EventKind;
  /** It follows from a change that someone made, so it does not come and go by itself. */
  readonly isOfChange?: true;
  /** It also ends when a node has applied a later change that needed no rollout. */
  readonly endsWithLaterChange?: true;
}

const BACKED_UP = { kind: "backup.succeeded", title: "The backup of % works again" } as const;
const PROVEN = { kind: "proof.succeeded", title: "The backup of % is proven" } as const;

export const TROUBLES: Readonly<Partial<Record<string, TroubleKind>>> = {
  "stack.failed": {
    title: "A deploy of % failed",
    // Going back ends it too.
    recovery: { kind: "stack.applied", title: "% runs the release that it should" },
    isOfChange: true,
  },
  "stack.unhealthy": {
    title: "% is unhealthy",
    recovery: { kind: "stack.healthy", title: "% is healthy again" },
    alsoEndedBy: "stack.applied",
  },
  "stack.unstable": {
    title: "% keeps being repaired",
    recovery: { kind: "stack.stable", title: "% needs no more repairs" },
  },
  "rollout.halted": {
    title: "A rollout of % halted",
    recovery: { kind: "rollout.completed", title: "A deploy of % succeeded after its rollout had halted" },
    isOfChange: true,
    endsWithLaterChange: true,
  },
  "schedule.failed": {
    title: "A schedule of % failed",
    recovery: { kind: "schedule.succeeded", title: "A schedule of % works again" },
  },
  "backup.failed": { title: "The backup of % failed", recovery: BACKED_UP },
  "backup.overdue": { title: "The backup of % is overdue", recovery: BACKED_UP },
  "proof.failed": { title: "The backup of % is not proven", recovery: PROVEN },
  "proof.overdue": { title: "The proof of the backup of % is overdue", recovery: PROVEN },
  "source.failed": {
    title: "A source cannot be synced",
    recovery: { kind: "source.working", title: "A source is in sync again" },
    isOfChange: true,
  },
  "node.offline": { title: "Offline", recovery: { kind: "node.online", title: "Online again" } },
  "node.disk_full": {
    title: "A disk is nearly full",
    recovery: { kind: "node.disk_freed", title: "A disk has room again" },
  },
  "node.upgrade_failed": {
    title: "An upgrade of the agent failed",
    recovery: { kind: "node.upgraded", title: "The agent was upgraded after all" },
    isOfChange: true,
  },
  "token.expiring": {
    title: "A token is about to expire",
    recovery: { kind: "token.retired", title: "A token that was about to expire was revoked" },
  },
  "certificate.expiring": {
    title: "A certificate is about to expire",
    recovery: { kind: "certificate.renewed", title: "A certificate was renewed" },
  },
} satisfies Partial<Record<EventKind, TroubleKind>>;

/** After these, a node or its stack has no trouble to recover from. */
export const DEPARTURES: readonly string[] = ["stack.down", "stack.released", "node.revoked"] satisfies EventKind[];

export function kindsIn(on: readonly string[]): Set<string> {
  return new Set(
    on.flatMap((kind) =>
      kind === DEFAULT_KINDS
        ? [...Object.keys(TROUBLES), "stack.rolled_back", "image.outdated", "image.reverted"]
        : kind,
    ),
  );
}

export function titleOf(kind: string, isRecovery: boolean, stack: string | null): string {
  const trouble = TROUBLES[kind];
  if (trouble)
    return (isRecovery ? trouble.recovery : trouble).title.replace(
      "%",
      stack ?? (kind.startsWith("backup.") ? "the hub" : kind.startsWith("rollout.") ? "the agent" : "a stack"),
    );
  if (kind === "stack.rolled_back") return `${stack} was rolled back`;
  if (kind === "image.outdated") return `${stack} has a newer image`;
  if (kind === "image.reverted") return `An image update of ${stack} was taken back`;
  if (kind === "channel.test") return "A test from tugd";
  return stack ? `${stack}: ${kind}` : kind;
}

/** A stack keeps being repaired from its third repair in an hour, until an hour has passed with none. */
export const UNSTABLE = { repairs: 3, withinMs: 3_600_000 } as const;

export const DETAILS = {
  unstable: `Repaired ${UNSTABLE.repairs} times within an hour.`,
  stable: "Not repaired for an hour.",
  disk: (percent: number): string => `The fullest disk of Docker and tugd is ${percent}% full.`,
} as const;
