import type { SecretEntry, SecretValues } from "../../../../core/secret.ts";
import type { SecretSource, Target } from "../../spec.ts";
import type { Stack } from "../../stack.ts";
import { appliedRelease } from "../../state/journal.ts";
import { readRelease, readSecrets } from "../../state/release-record.ts";

// A rollback takes the code back, and not a password that was rotated away since.

interface Held {
  readonly entries: readonly SecretEntry[];
  readonly values: SecretValues;
}

async function heldBy({ node: { disk }, paths }: Stack, id: string | undefined): Promise<Held> {
  const none = { entries: [], values: new Map() };
  if (id === undefined) return none;
  const reading = Promise.all([readRelease(disk, paths, id), readSecrets(disk, paths, id)]);
  return reading.then(
    ([{ manifest }, values]) => ({ entries: manifest.entries, values }),
    () => none,
  );
}

/** A release that never became healthy may have failed for its very values, so those of the last healthy one count. */
function runningRelease(stack: Stack): Promise<Held> {
  return heldBy(stack, (appliedRelease(stack.journal) ?? stack.journal.healthy.at(-1))?.release);
}

/** The running release's entry for the same secret, under whatever variable. A pinned version is the bundle's own choice. */
function counterpart(entry: SecretEntry, { entries }: Held): SecretEntry | undefined {
  const same = entry.version ? [] : entries.filter(({ path, key }) => path === entry.path && key === entry.key);
  return same.find(({ version }) => !version) ?? same.find((other) => other.var === entry.var);
}

function runningValues(entries: readonly SecretEntry[], running: Held): SecretValues {
  return new Map(
    entries.flatMap((entry) => {
      const value = running.values.get(counterpart(entry, running)?.var ?? "");
      return value ? [[entry.var, value] as const] : [];
    }),
  );
}

export function keepsRunningSecrets({ retained }: Target): boolean {
  return retained !== undefined && !retained.withSecrets;
}

/** Whether a retained release has a value that the running one has replaced. */
export async function hasReplacedSecrets(stack: Stack, id: string): Promise<boolean> {
  const old = await heldBy(stack, id);
  const running = runningValues(old.entries, await runningRelease(stack));
  return [...running].some(([name, value]) => value.reveal() !== old.values.get(name)?.reveal());
}

/** The running release's values, then those of the release `id`. `vault` is asked only for what neither has. */
export function rollbackSecrets(stack: Stack, id: string | undefined, vault: SecretSource | undefined): SecretSource {
  return {
    async read(entries, purpose, signal) {
      const old = await heldBy(stack, id);
      const known = new Map([...old.values, ...runningValues(entries, await runningRelease(stack))]);
      const unknown = entries.filter((entry) => !known.has(entry.var));
      const read = unknown.length > 0 ? await vault?.read(unknown, purpose, signal) : undefined;
      return new Map([...known, ...(read ?? [])]);
    },
  };
}

/** The variables among `entries` whose secrets have rotated and wait for a refresh. */
export async function stillPending(stack: Stack, entries: readonly SecretEntry[]): Promise<string[]> {
  const running = await runningRelease(stack);
  const { pending } = stack.journal.rotation;
  return entries.filter((entry) => pending.includes(counterpart(entry, running)?.var ?? "")).map((entry) => entry.var);
}
