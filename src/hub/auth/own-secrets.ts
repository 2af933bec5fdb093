import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { isContainedPath } from "../../protocol/vault.ts";
import { publishedEntries } from "../secrets/node-secrets.ts";
import type { Db } from "../store/transaction.ts";
import { isLimited, type OperatorCaller } from "./caller.ts";

// The secrets that a token limited to stacks may name and change.

type Entry = Pick<Manifest["entries"][number], "path" | "key">;

function isUnder(stack: string, path: string): boolean {
  return path.startsWith(`${stack}/`) && isContainedPath(path);
}

export function maySeeSecret(caller: OperatorCaller, path: string): boolean {
  return !isLimited(caller) || caller.stacks.some((stack) => isUnder(stack, path));
}

export function requireOwnSecret(caller: OperatorCaller, path: string): void {
  if (maySeeSecret(caller, path)) return;
  const folders = someOf(caller.stacks.map((stack) => `${stack}/`));
  throw new Failure("FORBIDDEN", `The token ${caller.name} may change only the secrets under ${folders}.`, {
    remedy: "Use a token that is not limited to stacks.",
  });
}

/** A limited token may name the secrets under `<stack>/`, and those that a bundle which was published before named. */
export async function refuseForeignSecrets(
  db: Db,
  { caller, envId, stack }: { readonly caller: OperatorCaller; readonly envId: string; readonly stack: string },
  entries: readonly Entry[],
): Promise<void> {
  const outside = isLimited(caller) ? entries.filter(({ path }) => !isUnder(stack, path)) : [];
  if (outside.length === 0) return;
  const had = await publishedEntries(db, envId, { stack });
  const foreign = outside.filter(({ path, key }) => !had.some((entry) => entry.path === path && entry.key === key));
  if (foreign.length === 0) return;
  const names = someOf([...new Set(foreign.map(({ path, key }) => `${path} (key ${key})`))]);
  throw new Failure(
    "FORBIDDEN",
    `The token ${caller.name} is limited to stacks, and ${stack} names secrets outside ${stack}/: ${names}.`,
    { remedy: `Keep them under ${stack}/, or publish this once with a token that is not limited to stacks.` },
  );
}
