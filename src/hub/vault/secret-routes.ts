import { stringify } from "lossless-json";
import { byCodePoint } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import {
  type DeleteSecretRequest,
  deleteSecretSchema,
  MAX_SECRET_BYTES,
  secretChangeSchema,
  secretListSchema,
  setSecretSchema,
} from "../../protocol/secrets.ts";
import type { OperatorCaller } from "../access/caller.ts";
import { type Route, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import type { NewEvent } from "../store/transaction.ts";
import { readsSecret, refuseFrozenSecret } from "../tenancy/freeze.ts";
import { requireEnv } from "../tenancy/lookup.ts";
import { refusePrivilegedInput } from "../tenancy/privileged-inputs.ts";
import { builtinSecrets } from "./builtin-secrets.ts";
import { outsideLinkOf } from "./outside-link.ts";
import { outsideSecrets } from "./outside-secrets.ts";
import type { Fields, SecretRef, SecretStore } from "./secret-store.ts";

type Describe = (version: number) => NewEvent;

const PATH = "/v1/envs/:env/secrets";
const WRITE_ATTEMPTS = 16;

function storeOf(hub: Hub): SecretStore {
  const link = outsideLinkOf(hub);
  return link ? outsideSecrets(hub, link) : builtinSecrets(hub);
}

const list = route({
  method: "GET",
  path: PATH,
  summary: "An environment's secrets, by path and key, without their values",
  access: { role: "viewer", reach: "env" },
  reply: secretListSchema,
  async handle({ hub, params: { env: envId } }) {
    await requireEnv(hub.db, envId);
    const store = storeOf(hub);
    const secrets = [];
    for (const path of (await store.paths(envId)).sort(byCodePoint)) {
      const latest = await store.read({ envId, path });
      if (!latest) continue;
      const keys = Object.keys(latest.fields ?? {}).sort(byCodePoint);
      secrets.push({ path, version: latest.version, keys, deleted: !latest.fields, updated_at: latest.createdAt });
    }
    return { secrets };
  },
});

const set = route({
  method: "PUT",
  path: PATH,
  summary: "Set one key of a secret, in a new version that keeps its other keys",
  access: { role: "deployer", reach: "env" },
  body: setSecretSchema,
  reply: secretChangeSchema,
  async handle({ hub, caller, actor, params: { env: envId }, body: { path, key, value } }) {
    await requireChangeable(hub, caller, { envId, path }, key);
    const version = await rewrite(
      storeOf(hub),
      { envId, path },
      (fields) => ({ ...fields, [key]: value }),
      (made) => ({ actor, envId, kind: "secret.set", detail: `Set the key ${key} of ${path}, in version ${made}.` }),
    );
    return { env_id: envId, path, version };
  },
});

const remove = route({
  method: "DELETE",
  path: PATH,
  summary: "Delete a key, a version, or every version of a secret",
  access: { role: "deployer", reach: "env" },
  query: deleteSecretSchema,
  reply: secretChangeSchema,
  async handle({ hub, caller, actor, params: { env: envId }, query }) {
    const ref = { envId, path: query.path };
    await requireChangeable(hub, caller, ref, query.key);
    const event = (what: string): NewEvent => ({
      actor,
      envId,
      kind: "secret.deleted",
      detail: `Deleted ${what} of ${ref.path}.`,
    });
    return { env_id: envId, path: ref.path, version: await deleteSecret(storeOf(hub), ref, query, event) };
  },
});

export const secretRoutes: readonly Route[] = [list, set, remove];

async function requireChangeable(
  hub: Hub,
  caller: OperatorCaller,
  { envId, path }: SecretRef,
  key: string | undefined,
): Promise<void> {
  await requireEnv(hub.db, envId);
  await hub.write([], async (tx) => {
    await refuseFrozenSecret(tx, envId, path, key);
    await refusePrivilegedInput({ hub, tx, caller, envId }, (manifest) => readsSecret(manifest, path, key));
  });
}

async function deleteSecret(
  store: SecretStore,
  ref: SecretRef,
  { key, version, all_versions }: DeleteSecretRequest,
  event: (what: string) => NewEvent,
): Promise<number> {
  const missing = (what: string): Failure =>
    new Failure("NOT_FOUND", `There is no ${what} in ${ref.envId}.`, {
      remedy: `See \`tugd secret list --env ${ref.envId}\`.`,
    });
  if (key !== undefined) {
    const without = (fields: Fields): Fields => {
      if (!Object.hasOwn(fields, key)) throw missing(`key ${key} of a secret ${ref.path}`);
      return Object.fromEntries(Object.entries(fields).filter(([name]) => name !== key));
    };
    return rewrite(store, ref, without, () => event(`the key ${key}`));
  }
  if (all_versions) {
    // By name alone, so that a secret which can no longer be read can still be removed.
    if (!(await store.paths(ref.envId)).includes(ref.path)) throw missing(`secret ${ref.path}`);
    await store.delete(ref, "all", event("every version"));
    return 0;
  }
  const found = await store.read(ref, version);
  if (!found?.fields) throw missing(`${version ? `version ${version} of a ` : ""}secret ${ref.path}`);
  await store.delete(ref, found.version, event(`version ${found.version}`));
  return found.version;
}

/** Compare-and-set, so that two operators who set different keys at once both keep theirs. */
async function rewrite(
  store: SecretStore,
  ref: SecretRef,
  change: (fields: Fields) => Fields,
  describe: Describe,
): Promise<number> {
  for (let attempt = 0; attempt < WRITE_ATTEMPTS; attempt++) {
    const latest = await store.read(ref);
    const fields = change(latest?.fields ?? {});
    if (Buffer.byteLength(stringify(fields) ?? "") > MAX_SECRET_BYTES) {
      throw new Failure("TOO_LARGE", `A secret holds at most ${MAX_SECRET_BYTES / 1024} KiB, over all of its keys.`, {
        remedy: "Spread its keys over several paths.",
      });
    }
    const version = (latest?.version ?? 0) + 1;
    if (await store.write(ref, version, fields, describe(version))) return version;
  }
  throw new Failure("CONFLICT", `Others keep changing the secret ${ref.path}.`, { remedy: "Try again." });
}
