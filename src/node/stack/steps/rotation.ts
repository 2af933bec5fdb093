import { hashJson } from "../../../core/canonical-json.ts";
import { Failure, toFailure } from "../../../core/failure.ts";
import type { SecretValues } from "../../../core/secret.ts";
import type { StepResult } from "../result.ts";
import type { Order, Target } from "../spec.ts";
import type { LockedStack, Stack } from "../stack.ts";
import { remainingMs } from "../state/journal.ts";
import { type Release, readRelease, readSecrets } from "../state/release-record.ts";
import { deploy } from "./deploy.ts";
import { healthyResult } from "./repair.ts";

/** When to look for rotated secrets next; `undefined` if there is nothing to look for, or nowhere. */
export function rotationDueInMs({ node, journal }: Stack, release: Release, order: Order): number | undefined {
  const watched = order.kind !== "down" && order.secrets && journal.current?.origin === "hub" && !journal.held;
  if (!watched || release.manifest.entries.every(({ version }) => version)) return undefined;
  return remainingMs({ at: journal.rotation.checked_at, wait_ms: node.config.secret_check_s * 1000 }, node.clock.now());
}

/** Notices rotated secrets of a healthy stack, and rolls them out or shows them as pending. */
export async function followRotation(
  stack: LockedStack,
  order: Order,
  healthy: StepResult,
  signal: AbortSignal,
): Promise<StepResult> {
  const { node, paths, log } = stack;
  const { current, rotation } = stack.journal;
  if (!current || order.kind === "down" || !order.secrets) return healthy;
  const release = await readRelease(node.disk, paths, current.release);
  const dueInMs = rotationDueInMs(stack, release, order);
  if (dueInMs !== 0) return { ...healthy, dueInMs };

  const next = { dueInMs: node.config.secret_check_s * 1000 };
  const running = await readSecrets(node.disk, paths, release.id);
  const unpinned = release.manifest.entries.filter(({ version }) => !version);
  const latest = await order.secrets.read(unpinned, "check", signal).catch((error: unknown) => {
    // The stack runs on the values that it has; a vault in trouble is no reason to call it failed.
    log.warn(`Could not look for rotated secrets: ${toFailure(error)}`);
  });
  node.redactor.add(...(latest?.values() ?? []));
  const pending = latest
    ? [...latest].filter(([name, value]) => value.reveal() !== running.get(name)?.reveal()).map(([name]) => name)
    : rotation.pending;
  await stack.record({ rotation: { ...rotation, checked_at: node.clock.now(), pending } });

  const values: SecretValues = new Map([...running, ...(latest ?? [])]);
  const fingerprint = hashJson([release.id, [...values].map(([name, value]) => [name, value.reveal()])]);
  const automatic = (release.manifest.on_secret_change ?? (node.config.production ? "manual" : "auto")) === "auto";
  if (!latest || pending.length === 0 || !automatic || order.frozen || fingerprint === rotation.failed)
    return { ...healthyResult(stack), ...next };

  log.info(`Rolling out the rotated ${pending.join(", ")}.`);
  // Entered beforehand, so that values which fail are not tried again even if a crash comes between.
  await stack.record({ rotation: { ...stack.journal.rotation, failed: fingerprint } });
  const secrets = { read: () => Promise.resolve(values) };
  const turn = await deploy(stack, sameBundle(release, current.generation, order), { secrets, signal });
  if (turn && !turn.work && turn.failure?.policy.retry !== "republish" && !stack.journal.intent) {
    await stack.record({ rotation: { ...stack.journal.rotation, failed: null } });
  }
  return { ...(turn ?? healthy), ...next };
}

function sameBundle({ sha, vars }: Release, generation: number | null, order: Order): Target {
  const lost = (): never => {
    throw new Failure("STATE_DAMAGED", "This node's copy of the bundle is damaged.", { remedy: "Run `tugd refresh`." });
  };
  return {
    sha,
    vars,
    generation,
    origin: "hub",
    allowRollback: false,
    published: 0,
    // Nobody gave this order, and a token that is limited to the stack may have set the values.
    limits: { bundle: true, values: [], shared: [], namesakes: [] },
    fetch: order.kind === "apply" ? order.target.fetch : lost,
  };
}
