import { LIMITS_FEATURE } from "../../bundle/features.ts";
import { byCodePoint } from "../../core/canonical-json.ts";
import type { EventKind } from "../../protocol/events.ts";
import { secretApi } from "../../protocol/routes/secrets.ts";
import type { SecretChange } from "../../protocol/secrets.ts";
import { isLimited, type OperatorCaller } from "../auth/caller.ts";
import { type Route, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { readsSecret, refuseFrozenSecret, refusePrivilegedInput } from "../reconcile/in-use.ts";
import { requireFeatures } from "../status/agent-features.ts";
import { requireEnv } from "../store/lookup.ts";
import type { NewEvent } from "../store/transaction.ts";
import { maySeeSecret, noteValues, requireOwnSecret } from "./limited-inputs.ts";
import { usesOf } from "./node-secrets.ts";
import {
  changedKeys,
  deleteSecret,
  rewrite,
  type SecretConditions,
  storeOf,
  undeleteSecret,
  wayBack,
} from "./secret-changes.ts";
import type { Fields, SecretRef } from "./secret-store.ts";
import { secretUsers } from "./secret-users.ts";

interface Call {
  readonly hub: Hub;
  readonly caller: OperatorCaller;
}

const list = route(secretApi.list, async ({ hub, caller, params: { env: envId } }) => {
  await requireEnv(hub.db, envId);
  const store = storeOf(hub);
  const usersOf = await secretUsers(hub.db, caller, envId);
  const secrets = [];
  for (const path of (await store.paths(envId)).filter((path) => maySeeSecret(caller, path)).sort(byCodePoint)) {
    const latest = await store.read({ envId, path });
    if (!latest) continue;
    const { version, fields, createdAt } = latest;
    const keys = Object.keys(fields ?? {}).sort(byCodePoint);
    secrets.push({ path, version, keys, deleted: !fields, updated_at: createdAt, used_by: usersOf(path) });
  }
  return { secrets };
});

const set = route(secretApi.set, async (call) => {
  const { path, key, value, ...conditions } = call.body;
  const ref = { envId: call.params.env, path };
  await requireChangeable(call, ref, [key], conditions.dry_run);
  return changeOf(call, ref, await setKeys(call, ref, { [key]: value }, conditions));
});

const importMany = route(secretApi.import, async (call) => {
  const { hub, caller, params, body } = call;
  await requireEnv(hub.db, params.env);
  const byPath = new Map<string, Fields>();
  for (const { path, key, value } of body.values) byPath.set(path, { ...byPath.get(path), [key]: value });
  // All are checked before the first is written.
  const steps = [];
  for (const [path, given] of byPath) {
    const ref = { envId: params.env, path };
    requireOwnSecret(caller, path);
    const latest = await storeOf(hub).read(ref);
    const keys = changedKeys(latest?.fields, { ...latest?.fields, ...given });
    await requireChangeable(call, ref, keys);
    steps.push({ ref, values: Object.fromEntries(keys.map((key) => [key, given[key]])), keys, latest });
  }
  const usersOf = await secretUsers(hub.db, caller, params.env);
  const secrets = [];
  for (const { ref, values, keys, latest } of steps) {
    const version = keys.length > 0 ? await setKeys(call, ref, values) : (latest?.version ?? 0);
    secrets.push({ path: ref.path, version, changed: keys, used_by: usersOf(ref.path) });
  }
  return { env_id: params.env, secrets };
});

const rollback = route(secretApi.rollback, async (call) => {
  const ref = { envId: call.params.env, path: call.body.path };
  await requireChangeable(call, ref, []);
  const { version: to, fields, keys } = await wayBack(storeOf(call.hub), ref, call.body.to);
  await requireChangeable(call, ref, keys);
  const detail = (made: number): string => `Gave ${ref.path} the values of its version ${to}, in version ${made}.`;
  const event = (made: number): NewEvent => eventOf(call, ref, "secret.rolled_back", detail(made));
  return { ...(await changeOf(call, ref, await rewrite(storeOf(call.hub), ref, () => fields, event))), to };
});

const remove = route(secretApi.delete, async (call) => {
  const { query } = call;
  const ref = { envId: call.params.env, path: query.path };
  await requireChangeable(call, ref, [query.key]);
  const event = (what: string): NewEvent => eventOf(call, ref, "secret.deleted", `Deleted ${what} of ${ref.path}.`);
  return changeOf(call, ref, await deleteSecret(storeOf(call.hub), ref, query, event));
});

const undelete = route(secretApi.undelete, async (call) => {
  const ref = { envId: call.params.env, path: call.body.path };
  await requireChangeable(call, ref, [undefined]);
  const event = (version: number): NewEvent =>
    eventOf(call, ref, "secret.undeleted", `Brought version ${version} of ${ref.path} back.`);
  return changeOf(call, ref, await undeleteSecret(storeOf(call.hub), ref, call.body.version, event));
});

export const secretRoutes: readonly Route[] = [list, set, importMany, rollback, remove, undelete];

/** An `undefined` key stands for all. */
async function requireChangeable(
  call: Call,
  ref: SecretRef,
  keys: readonly (string | undefined)[],
  isDryRun = false,
): Promise<void> {
  const { hub, caller } = call;
  const { envId, path } = ref;
  requireOwnSecret(caller, path);
  await requireEnv(hub.db, envId);
  if (keys.length === 0) return;
  await hub.write([], async (tx) => {
    for (const key of keys) {
      await refuseFrozenSecret(tx, envId, path, key);
      await refusePrivilegedInput({ tx, caller, envId }, (manifest) => readsSecret(manifest, path, key));
    }
    if (!isLimited(caller)) return;
    const readers = (await usesOf(tx.db, { envId })).filter(({ entries }) => entries.some((e) => e.path === path));
    await requireFeatures(tx.db, [...new Set(readers.map(({ nodeId }) => nodeId))], [LIMITS_FEATURE]);
    // Before the value is stored, so that no node can read it without its limit.
    if (!isDryRun) await noteValues(tx, caller, valuesOf(ref, keys));
  });
}

function valuesOf({ envId, path }: SecretRef, keys: readonly (string | undefined)[]): Parameters<typeof noteValues>[2] {
  return keys.flatMap((name) => (name ? [{ env_id: envId, stack: "", kind: "secret", name, place: path }] : []));
}

async function setKeys(call: Call, ref: SecretRef, values: Fields, conditions: SecretConditions = {}): Promise<number> {
  const { hub, caller } = call;
  const keys = Object.keys(values);
  const what = `Set the ${keys.length === 1 ? "key" : "keys"} ${keys.join(", ")} of ${ref.path}`;
  const event = (made: number): NewEvent => eventOf(call, ref, "secret.set", `${what}, in version ${made}.`);
  const version = await rewrite(storeOf(hub), ref, (fields) => ({ ...fields, ...values }), event, conditions);
  if (!isLimited(caller) && !conditions.dry_run)
    await hub.write([], (tx) => noteValues(tx, caller, valuesOf(ref, keys)));
  return version;
}

/** A limited token sees only events of its stacks, so its own changes carry that stack. */
function eventOf({ caller }: Call, { envId, path }: SecretRef, kind: EventKind, detail: string): NewEvent {
  return { actor: caller.name, envId, kind, detail, ...(isLimited(caller) && { stack: path.split("/")[0] ?? null }) };
}

async function changeOf({ hub, caller }: Call, { envId, path }: SecretRef, version: number): Promise<SecretChange> {
  return { env_id: envId, path, version, used_by: (await secretUsers(hub.db, caller, envId))(path) };
}
