// A `tugd apply` that had to wait is an order like the hub's: ticks try it again until it ends, or something overrules it.
import { join } from "node:path";
import { Failure } from "../../core/failure.ts";
import { EXIT } from "../../core/failures/policy.ts";
import { failures } from "../../core/failures/table.ts";
import { Secret } from "../../core/secret.ts";
import type { Disk } from "../../platform/disk.ts";
import { writeStored } from "../../platform/stored-file.ts";
import { nextAttempt, orderKey } from "./next-step.ts";
import { type StepResult, storeFailure } from "./result.ts";
import type { Order, SecretSource, Target } from "./spec.ts";
import type { LockedStack, Stack } from "./stack.ts";
import type { Journal } from "./state/journal.ts";
import { readReleaseFile, SECRETS } from "./state/release-record.ts";

function targetOf({ sha, allow_rollback, pull, unpacked }: NonNullable<Journal["waiting_apply"]>): Target {
  const lost = (): never => {
    throw new Failure("STATE_DAMAGED", "This node's copy of the bundle is damaged.", { remedy: "Apply it again." });
  };
  return {
    sha,
    origin: "local",
    generation: null,
    allowRollback: allow_rollback,
    vars: {},
    pull,
    unpacked,
    fetch: lost,
  };
}

/** It waits for as long as its temporary failure is the stack's last. A deploy, a `down` or a handoff clears that. */
export function stillWaits({ waiting_apply: waiting, attempt }: Journal): boolean {
  if (!waiting || attempt?.order !== orderKey(targetOf(waiting))) return false;
  return failures[attempt.failure.code].exitCode === EXIT.temporary;
}

/** The waiting `apply`, to be followed in place of `order`, unless that overrules it. */
export function waitingOrder({ node, paths, journal }: Stack, order: Order): Order | undefined {
  const { waiting_apply: waiting, current } = journal;
  // With secrets the order is the hub's word that what it sent is to go on running.
  const overruled = order.kind !== "keep" || (order.secrets !== undefined && current?.origin === "hub");
  if (!waiting || overruled || !stillWaits(journal)) return undefined;
  const read: SecretSource["read"] = async () => {
    const { values } = await readReleaseFile(node.disk, paths.waitingSecrets, SECRETS);
    return new Map(Object.entries(values).map(([name, value]) => [name, new Secret(value)]));
  };
  return { kind: "apply", target: targetOf(waiting), secrets: { read } };
}

/** Forgets the `apply`, and with `overruled` also that it was waiting. */
export async function endWaitingApply(stack: LockedStack, overruled = false): Promise<void> {
  const { node, paths, journal } = stack;
  if (!journal.waiting_apply) return;
  await node.disk.remove(paths.waitingSecrets);
  await stack.record({ waiting_apply: undefined, ...(overruled && stillWaits(journal) && { attempt: null }) });
}

/** After a person's `apply`: keeps what a tick needs to try it again, and says whether one will. */
export async function keepIfWaiting(
  stack: LockedStack,
  order: Order,
  turn: StepResult,
  signal: AbortSignal,
): Promise<StepResult> {
  const { intent } = stack.journal;
  const { failure } = turn;
  if (order.kind !== "apply" || order.target.origin !== "local" || turn.result !== "waiting" || !failure) return turn;
  // A person who interrupts it wants it no more. One that has begun is finished from its intent.
  const begun = intent?.kind === "deploy" && intent.origin === "local" && intent.sha === order.target.sha;
  if (failure.code === "INTERRUPTED" || signal.aborted || begun) return turn;
  const outlook = await keep(stack, order.target, order.secrets, failure, signal).then(
    () => "The next tick tries it again.",
    () => "No tick can try it again, for its secrets or files could not be kept: run `tugd apply` once more.",
  );
  return { ...turn, detail: [turn.detail, outlook].filter(Boolean).join(" ") };
}

async function keep(
  stack: LockedStack,
  target: Target,
  source: SecretSource | undefined,
  failure: Failure,
  signal: AbortSignal,
): Promise<void> {
  const { node, paths } = stack;
  const { sha, allowRollback, pull = false, unpacked = [] } = target;
  const { obtainBundle } = await import("./prepare/stage/bundles.ts");
  await node.disk.makeFolder(paths.staging);
  const { dir, manifest } = await obtainBundle(stack, target, signal);
  // The hub can send a bundle again after a power cut. Nobody can send this one.
  await syncTree(node.disk, dir);
  const { entries } = manifest;
  const secrets = entries.length > 0 ? await source?.read(entries, "apply", signal) : new Map<string, Secret>();
  if (!secrets) throw new Error("There is nowhere to read its secrets");

  const { journal } = stack;
  const setback = { order: orderKey(target), sha, failure: storeFailure(stack, failure) };
  const isEntered = journal.attempt?.order === setback.order && journal.attempt.failure.code === failure.code;
  // The journal first, so that no crash leaves secrets that nothing would remove.
  await stack.record({
    waiting_apply: { sha, allow_rollback: allowRollback, pull, unpacked: [...unpacked] },
    ...(!isEntered && { attempt: nextAttempt(journal, setback, node.clock.now(), node.random) }),
  });
  const values = Object.fromEntries([...secrets].map(([name, secret]) => [name, secret.reveal()]));
  if (secrets.size > 0) await writeStored(node.disk, paths.waitingSecrets, SECRETS, { values });
}

async function syncTree(disk: Disk, path: string): Promise<void> {
  const kind = (await disk.stat(path))?.kind;
  if (kind === "folder") for (const name of await disk.list(path)) await syncTree(disk, join(path, name));
  if (kind === "folder" || kind === "file") await disk.sync(path);
}
