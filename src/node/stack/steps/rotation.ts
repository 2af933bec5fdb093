import { hashJson } from "../../../core/canonical-json.ts";
import { Failure, toFailure } from "../../../core/failure.ts";
import type { SecretValues } from "../../../core/secret.ts";
import type { StepResult } from "../result.ts";
import { revisionOf, type Sources, type Spec, type Target } from "../spec.ts";
import type { LockedStack } from "../stack.ts";
import type { Journal } from "../state/journal.ts";
import { type Release, readRelease, readSecrets } from "../state/release-record.ts";
import { deploy } from "./deploy.ts";

/** Notices rotated secrets of the running release, and rolls them out or shows them as pending. */
export async function followRotation(
  stack: LockedStack,
  spec: Spec,
  refreshed: number | undefined,
  { secrets: vault, fetch, fetchOf, signal }: Sources & { readonly signal: AbortSignal },
): Promise<StepResult | undefined> {
  const { node, paths, log } = stack;
  const { current, rotation } = stack.journal;
  if (!current || !vault) return undefined;
  const release = await readRelease(node.disk, paths, current.release);
  const running = await readSecrets(node.disk, paths, release.id);
  const unpinned = release.manifest.entries.filter(({ version }) => !version);
  const latest = await vault.read(unpinned, "check", signal).catch((error: unknown) => {
    // The stack runs on the values that it has; a vault in trouble is no reason to call it failed.
    log.warn(`Could not look for rotated secrets: ${toFailure(error)}`);
  });
  node.redactor.add(...(latest?.values() ?? []));
  const pending = latest
    ? [...latest].filter(([name, value]) => value.reveal() !== running.get(name)?.reveal()).map(([name]) => name)
    : rotation.pending;
  const values: SecretValues = new Map([...running, ...(latest ?? [])]);
  const fingerprint = hashJson([release.id, [...values].map(([name, value]) => [name, value.reveal()])]);
  const automatic = (release.manifest.on_secret_change ?? (node.config.production ? "manual" : "auto")) === "auto";
  const isWanted = refreshed !== undefined || (automatic && !spec.frozen && fingerprint !== rotation.failed);
  const isDue = latest !== undefined && pending.length > 0 && isWanted;
  const answered = latest && refreshed ? { refreshed } : {};
  await recordRotation(stack, { checked_at: node.clock.now(), pending, ...(!isDue && answered) });
  if (!isDue) return undefined;

  log.info(`Rolling out the rotated ${pending.join(", ")}.`);
  const tried = { failed: fingerprint, ...answered };
  // The node's copy of the bundle may not have survived a power cut.
  const source = revisionOf(spec)?.sha === release.sha ? fetch : fetchOf?.(release.sha);
  const target = {
    ...sameBundle(release, current.generation, source),
    onlyNode: spec.several_nodes === false,
    rotation: tried,
  };
  const result = await deploy(stack, target, { secrets: { read: () => Promise.resolve(values) }, signal });
  if (result?.failure && !result.work && !stack.journal.intent) {
    // After a failed publish, the stack's status goes on telling of that failure and not of this one.
    log.warn(`The rotated ${pending.join(", ")} could not be rolled out: ${result.failure}`);
    if (result.failure.policy.retry === "republish") await recordRotation(stack, tried);
  }
  // The next look for rotated secrets is the retry.
  return result && { ...result, dueInMs: undefined };
}

function recordRotation(stack: LockedStack, change: Partial<Journal["rotation"]>): Promise<void> {
  return stack.record({ rotation: { ...stack.journal.rotation, ...change } });
}

function sameBundle({ sha, vars }: Release, generation: number | null, fetch: Sources["fetch"]): Target {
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
    // No operator asked for this, and a token that is limited to the stack may have set the values.
    limits: { bundle: true, values: [], shared: [], namesakes: [] },
    fetch: fetch ?? lost,
  };
}
