import type { Manifest } from "../../bundle/manifest.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import { setCommand } from "../../protocol/secrets.ts";
import { isContainedPath } from "../../protocol/vault.ts";
import type { Hub } from "../hub.ts";
import { batches } from "../store/batches.ts";
import type { Tx } from "../store/transaction.ts";
import { usesOf } from "./node-secrets.ts";
import { obstaclesIn, vaultNarrowed, vaultNarrows, vaultWarnings } from "./outside-access.ts";
import { outsideLinkOf } from "./outside-link.ts";
import { storeOf } from "./secret-changes.ts";
import type { SecretVersion } from "./secret-store.ts";

// What a publish learns of its secrets before any node is told of it.

type Entry = Manifest["entries"][number];

/** Adds what was found to a publish that nothing else has refused, or refuses it. */
type Verdict = <Result extends { readonly warnings: string[] }>(result: Result) => Result;

const READS_AT_ONCE = 8;

/**
 * Looks for a bundle's secrets. That asks the vault, so it comes before the transaction. The result is applied after
 * every other check, or it would tell a limited token which of other stacks' secrets exist.
 */
export async function checkSecrets(hub: Hub, envId: string, entries: readonly Entry[]): Promise<Verdict> {
  try {
    const warnings = entries.length > 0 ? await warningsFor(hub, envId, entries) : [];
    return (result) => ({ ...result, warnings: [...result.warnings, ...warnings] });
  } catch (error) {
    return () => {
      throw error;
    };
  }
}

async function warningsFor(hub: Hub, envId: string, entries: readonly Entry[]): Promise<string[]> {
  try {
    // A path that leaves the environment is skipped here: the node refuses it with a clearer error.
    const contained = entries.filter(({ path }) => isContainedPath(path));
    await refuseMissing(hub, envId, contained);
    const link = outsideLinkOf(hub);
    if (link) await vaultNarrows(hub, link);
    return vaultWarnings(hub);
  } catch (error) {
    // The secrets may well exist while the vault is down, so the publish goes ahead and the nodes wait for the vault.
    if (isFailure(error) && error.temporary) return [`The stack's secrets were not checked. ${error.message}`];
    throw error;
  }
}

async function refuseMissing(hub: Hub, envId: string, entries: readonly Entry[]): Promise<void> {
  const placeOf = ({ path, version }: Entry): string => `${version ?? 0} ${path}`;
  const found = new Map<string, SecretVersion | undefined>();
  for (const batch of batches([...new Map(entries.map((entry) => [placeOf(entry), entry]))], READS_AT_ONCE)) {
    await Promise.all(
      batch.map(async ([place, { path, version }]) =>
        found.set(place, await storeOf(hub).read({ envId, path }, version ?? undefined)),
      ),
    );
  }
  const missing = entries.filter((entry) => !Object.hasOwn(found.get(placeOf(entry))?.fields ?? {}, entry.key));
  if (missing.length === 0) return;
  const steps = missing.map((entry) =>
    entry.version
      ? `Correct \`version: ${entry.version}\` of ${entry.var} in tugd.yaml: no such version of ${entry.path} has the key ${entry.key}.`
      : setCommand(entry, envId),
  );
  throw new Failure("SECRET_MISSING", `${envId} has no value for ${missing.map((entry) => entry.var).join(", ")}.`, {
    remedy: ["Nothing was published. Set each, with its value on stdin:", ...new Set(steps)].join("\n  "),
  });
}

/** Refuses what would leave a node with paths that a real vault cannot give it. */
export async function refuseUnreadable(
  hub: Hub,
  tx: Tx,
  change: { envId: string; stack: string; nodeIds: readonly string[] },
  entries: Entry[],
): Promise<void> {
  if (entries.length === 0 || !vaultNarrowed(hub)) return;
  const { envId, stack, nodeIds } = change;
  const reached = new Set(nodeIds);
  const others = (await usesOf(tx.db, { envId })).filter((use) => use.stack !== stack && reached.has(use.nodeId));
  const receivers = nodeIds.length > 0 ? nodeIds : ["a node"];
  const [obstacle] = obstaclesIn([
    ...others,
    ...receivers.map((nodeId) => ({ nodeId, envId, stack, assigned: true, entries })),
  ]);
  if (!obstacle) return;
  throw new Failure("CONFLICT", `This publish cannot work. ${obstacle}`, {
    remedy: "Keep several values in one secret, each under a key, or rename such paths.",
  });
}
