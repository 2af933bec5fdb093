import { stringify } from "lossless-json";
import { Failure } from "../../core/failure.ts";
import { type DeleteSecretRequest, MAX_SECRET_BYTES } from "../../protocol/secrets.ts";
import type { Hub } from "../hub.ts";
import { staleFailure } from "../reconcile/version.ts";
import type { NewEvent } from "../store/transaction.ts";
import { builtinSecrets } from "./builtin-secrets.ts";
import { outsideLinkOf, outsideSecrets } from "./outside-link.ts";
import { type Fields, type SecretRef, type SecretStore, type SecretVersion, VERSIONS_KEPT } from "./secret-store.ts";

// What an operator does to a secret, in terms that both vaults have.

const WRITE_ATTEMPTS = 16;

function missing({ envId }: SecretRef, what: string): Failure {
  return new Failure("NOT_FOUND", `There is no ${what} in ${envId}.`, {
    remedy: `See \`tugd secret list --env ${envId}\`.`,
  });
}

/** The keys whose values differ, or that only one has. */
export function changedKeys(a: Fields = {}, b: Fields = {}): string[] {
  const textOf = (fields: Fields, key: string): unknown => Object.hasOwn(fields, key) && stringify(fields[key]);
  return Object.keys({ ...a, ...b }).filter((key) => textOf(a, key) !== textOf(b, key));
}

export interface SecretConditions {
  readonly if_version?: number | undefined;
  readonly dry_run?: boolean | undefined;
}

/** Compare-and-set, so that two operators who set different keys at once both keep theirs. */
export async function rewrite(
  store: SecretStore,
  ref: SecretRef,
  change: (fields: Fields) => Fields,
  describe: (version: number) => NewEvent,
  { if_version, dry_run }: SecretConditions = {},
): Promise<number> {
  for (let attempt = 0; attempt < WRITE_ATTEMPTS; attempt++) {
    const latest = await store.read(ref);
    if (if_version !== undefined && if_version !== (latest?.version ?? 0)) throw staleFailure(`The secret ${ref.path}`);
    const fields = change(latest?.fields ?? {});
    if (Buffer.byteLength(stringify(fields) ?? "") > MAX_SECRET_BYTES) {
      throw new Failure("TOO_LARGE", `A secret holds at most ${MAX_SECRET_BYTES / 1024} KiB, over all of its keys.`, {
        remedy: "Spread its keys over several paths.",
      });
    }
    const version = (latest?.version ?? 0) + 1;
    if (dry_run || (await store.write(ref, version, fields, describe(version)))) return version;
  }
  throw new Failure("CONFLICT", `Others keep changing the secret ${ref.path}.`, { remedy: "Try again." });
}

export async function deleteSecret(
  store: SecretStore,
  ref: SecretRef,
  { key, version, all_versions }: DeleteSecretRequest,
  event: (what: string) => NewEvent,
): Promise<number> {
  if (key !== undefined) {
    const without = (fields: Fields): Fields => {
      if (!Object.hasOwn(fields, key)) throw missing(ref, `key ${key} of a secret ${ref.path}`);
      return Object.fromEntries(Object.entries(fields).filter(([name]) => name !== key));
    };
    return rewrite(store, ref, without, () => event(`the key ${key}`));
  }
  if (all_versions) {
    // By name alone, so that a secret which can no longer be read can still be removed.
    if (!(await store.paths(ref.envId)).includes(ref.path)) throw missing(ref, `secret ${ref.path}`);
    await store.delete(ref, "all", event("every version"));
    return 0;
  }
  const found = await store.read(ref, version);
  if (!found?.fields) throw missing(ref, `${version ? `version ${version} of a ` : ""}secret ${ref.path}`);
  await store.delete(ref, found.version, event(`version ${found.version}`));
  return found.version;
}

/** The version keeps its number, so bundles that pin it work again. */
export async function undeleteSecret(
  store: SecretStore,
  ref: SecretRef,
  version: number | undefined,
  event: (version: number) => NewEvent,
): Promise<number> {
  const found = await store.read(ref, version);
  if (!found) throw missing(ref, `${version ? `version ${version} of a ` : ""}secret ${ref.path}`);
  const which = `Version ${found.version} of ${ref.path}`;
  if (found.fields) {
    throw new Failure("CONFLICT", `${which} is not deleted.`, {
      remedy: "Name another with --version. `tugd secret rollback` undoes a `set`, and the deletion of a key.",
    });
  }
  if (await store.undelete(ref, found.version, event(found.version))) return found.version;
  throw new Failure("NOT_FOUND", `${which} has been erased.`, { remedy: "Set it again with `tugd secret set`." });
}

export interface WayBack {
  readonly version: number;
  readonly fields: Fields;
  /** Those that going there changes. */
  readonly keys: string[];
}

/** The version `to`, or else the newest that was not deleted and holds something other than the latest does. */
export async function wayBack(store: SecretStore, ref: SecretRef, to: number | undefined): Promise<WayBack> {
  const latest = await store.read(ref);
  if (!latest) throw missing(ref, `secret ${ref.path}`);
  const toward = (earlier: SecretVersion | undefined): WayBack | undefined =>
    earlier?.fields && { ...earlier, fields: earlier.fields, keys: changedKeys(latest.fields, earlier.fields) };
  if (to !== undefined) {
    const named = toward(await store.read(ref, to));
    if (named) return named;
    throw new Failure(
      "NOT_FOUND",
      `${ref.path} has no version ${to}, or it was deleted; the latest is ${latest.version}.`,
      { remedy: "`tugd secret undelete` brings a deleted version back." },
    );
  }
  // The deletion may be the mistake, or the value that it removed. A guess could bring back a retired password.
  if (!latest.fields) {
    throw new Failure("CONFLICT", `The latest version of ${ref.path}, ${latest.version}, was deleted.`, {
      remedy: "Bring it back with `tugd secret undelete`, or name an earlier one with --to.",
    });
  }
  for (let version = latest.version - 1; version > Math.max(0, latest.version - VERSIONS_KEPT); version--) {
    const earlier = toward(await store.read(ref, version));
    if (earlier?.keys.length) return earlier;
  }
  throw new Failure("CONFLICT", `${ref.path} has no earlier version with other values.`, {
    remedy: "Give it the right value with `tugd secret set`.",
  });
}

export function storeOf(hub: Hub): SecretStore {
  const link = outsideLinkOf(hub);
  return link ? outsideSecrets(hub, link) : builtinSecrets(hub);
}
