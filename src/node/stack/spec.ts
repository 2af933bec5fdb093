import type { SecretEntry } from "../../bundle/manifest.ts";
import type { Failure } from "../../core/failure.ts";
import type { SecretValues } from "../../core/secret.ts";
import type { ContainerReport, DataPlace, KeptImages, Limits, PendingLoss } from "../../protocol/checkin.ts";
import type { SwitchGate } from "./gates.ts";

/** Where a release's secret values come from: a vault, or a file. */
export interface SecretSource {
  /** Every value, or SECRET_MISSING. `check` is the periodic look for rotated secrets, with the token in hand. */
  read(entries: readonly SecretEntry[], purpose: "apply" | "check", signal: AbortSignal): Promise<SecretValues>;
  /** The same values if they cost no lease, else `undefined`. Absent where no read ever costs one. */
  readUnleased?(entries: readonly SecretEntry[], signal: AbortSignal): Promise<SecretValues | undefined>;
}

/** What a stack should run. */
export interface Target {
  readonly sha: string;
  /** `local` is `tugd apply`: a person is waiting, so no earlier failure holds it back. */
  readonly origin: "hub" | "local";
  readonly generation: number | null;
  readonly allowRollback: boolean;
  readonly vars: Readonly<Record<string, string>>;
  /**
   * A rollback: start the release of this sha that the node kept, if it still has one. It gets the secret values of
   * the release that runs, unless it is to come back `withSecrets` of its own.
   */
  readonly retained?: { readonly releaseId?: string | undefined; readonly withSecrets?: boolean } | undefined;
  /** It may give the stack nothing of another's that the stack did not have. */
  readonly limits?: Limits | undefined;
  /** The generation of the publish that it comes from; 0 for none. Absent where the server does not say. */
  readonly published?: number | undefined;
  /** Newer images are taken for services with data too. */
  readonly pull?: boolean | undefined;
  /** For `tugd apply`: the writable mounts, by their path in the bundle, that have more at `place` than was packed. */
  readonly unpacked?: readonly { readonly path: string; readonly place: string }[] | undefined;
  /** Where the hub last knew this node to have data, if the node has since forgotten the stack. */
  readonly hadData?: readonly DataPlace[] | undefined;
  readonly gate?: SwitchGate | undefined;
  /** The gzipped bundle. Not called when the node already has it. */
  fetch(signal: AbortSignal): Promise<AsyncIterable<Uint8Array>>;
}

interface Upkeep {
  /** Absent with no hub or vault: the stack is then kept running on the values that it has. */
  readonly secrets?: SecretSource | undefined;
  /** Rotated secrets do not roll out. */
  readonly frozen?: boolean | undefined;
  /** The id of a loss of data that an operator has accepted. */
  readonly acceptLoss?: string | undefined;
}

/** An `apply` that was already carried out is the same as `keep`, which is also the order when nobody gave one. */
export type Order =
  | ({ readonly kind: "apply"; readonly target: Target } & Upkeep)
  | ({ readonly kind: "keep" } & Upkeep)
  | ({ readonly kind: "down" } & DownOrder);

/** What was observed at the end of a stack's turn. Its texts are already redacted. */
export interface StackResult {
  readonly stack: string;
  /** The first three are reported. `waiting` is a temporary failure or hold, named by `failure` if it is one. */
  readonly result: "applied" | "failed" | "down" | "waiting" | "paused" | "released" | "idle";
  /** The sha that the result is about. */
  readonly sha: string | null;
  readonly runningSha: string | null;
  readonly releaseId: string | null;
  readonly generation: number | null;
  readonly failure?: Failure | undefined;
  readonly detail: string;
  readonly loss?: PendingLoss | undefined;
  /** What the operator should know although it went well. */
  readonly notes?: readonly string[] | undefined;
  /** The release of the running bundle that had the images before. */
  readonly previousReleaseId?: string | undefined;
  readonly keptImages?: KeptImages | undefined;
  readonly containers: ContainerReport[];
  /** Empty in a healthy heartbeat. */
  readonly logTail: string;
  /** The part of `logTail` that failing containers wrote. */
  readonly containerLogs?: string | undefined;
  /** What this turn did; absent when it only looked. A `rollback` is a failed deploy that was undone. */
  readonly work?: { readonly kind: "deploy" | "rollback" | "heal" | "down"; readonly durationMs: number } | undefined;
  /** It holds a release for a lockstep rollout, or is still trying to stage one. */
  readonly gated?: boolean | undefined;
  /** Something is due then (a retry, a repair, a secret check), so a daemon should come back. */
  readonly dueInMs?: number | undefined;
}

export interface DownOrder {
  readonly purgeVolumes: boolean;
  readonly generation: number | null;
  /** Overrules `volumes_on_absent: purge`, where nobody asked for the stack to go: in a move, or a rollout's return. */
  readonly neverPurge?: boolean | undefined;
}
