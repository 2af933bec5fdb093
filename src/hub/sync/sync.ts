// A sync: all that needs the vault or the nodes is asked first, and then every environment changes in one transaction.
import { type Manifest, manifestSchema } from "../../bundle/manifest.ts";
import { Failure, isFailure, located } from "../../core/failure.ts";
import { shortSha, someOf } from "../../core/text.ts";
import { shownCommit } from "../../protocol/commit.ts";
import { commitLine } from "../../protocol/commit-text.ts";
import { passingRefusal } from "../../protocol/placement/refusals.ts";
import type { DeclaredEnv, DeclaredStack, SyncRequest, SyncResult } from "../../protocol/sync.ts";
import { isContainedPath } from "../../protocol/vault.ts";
import { type OperatorCaller, requireReach, requireScope } from "../auth/caller.ts";
import { findBundle } from "../bundles/bundles.ts";
import type { Hub } from "../hub.ts";
import { addEnvironment } from "../nodes/nodes.ts";
import { type Answered, ask, savingOf } from "../placement/authority.ts";
import { requireOwnSecret } from "../secrets/limited-inputs.ts";
import { checkSecrets } from "../secrets/publish-check.ts";
import { storeOf } from "../secrets/secret-changes.ts";
import type { Published } from "../stacks/publish.ts";
import { envLock } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { unlessUndone } from "../store/undone.ts";
import { type EnvSync, syncEnv } from "./env.ts";
import { planWith, requireAdmin } from "./settings.ts";
import { placeIn } from "./vet.ts";

const PLAN_ATTEMPTS = 4;

export interface Sync {
  readonly hub: Hub;
  readonly caller: OperatorCaller;
  readonly request: SyncRequest;
  readonly source?: string | undefined;
  /** Refuses by throwing, at the start of the transaction. */
  guard?(tx: Tx): Promise<void>;
}

type Verdicts = ReadonlyMap<DeclaredStack, Awaited<ReturnType<typeof checkSecrets>>>;

/** Thrown out of the transaction by a change of plan, because the nodes must be asked with no lock held. */
class Unasked {
  constructor(
    readonly envId: string,
    readonly ask: () => Promise<Answered>,
  ) {}
}

export async function sync(job: Sync): Promise<SyncResult> {
  const { hub, caller, request } = job;
  for (const file of request.envs) await admit(job, file);
  const verdicts = await secretVerdicts(hub, request);
  const answers = new Map<string, Answered>();
  const locks = request.envs.map(({ env_id }) => envLock(env_id));
  for (let attempt = 0; attempt < PLAN_ATTEMPTS + request.envs.length; attempt++) {
    try {
      const work = (tx: Tx): Promise<SyncResult> => syncAll(job, tx, verdicts, answers);
      const result = await unlessUndone(hub, locks, work, ({ applied }) => !applied);
      return result.applied
        ? result
        : { ...result, stacks: result.stacks.map((one) => ({ ...one, rollout_id: null })) };
    } catch (thrown) {
      if (!(thrown instanceof Unasked)) throw thrown;
      answers.set(thrown.envId, await thrown.ask().catch(located(() => placeIn(request.file, thrown.envId, {}))));
    }
  }
  throw passingRefusal(`The plan kept changing while ${caller.name} was syncing.`, "Try again.");
}

async function admit({ hub, caller, request }: Sync, file: DeclaredEnv): Promise<void> {
  const { env_id: envId, secrets } = file;
  const check = async (): Promise<void> => {
    requireScope(caller, envId);
    for (const { name } of file.stacks) requireScope(caller, envId, name);
    const missing: string[] = [];
    for (const path of secrets) {
      requireOwnSecret(caller, path);
      if (!isContainedPath(path) || !(await storeOf(hub).read({ envId, path }))) missing.push(path);
    }
    if (missing.length === 0) return;
    throw new Failure("SECRET_MISSING", `It has no secret ${someOf(missing)}.`, {
      remedy: `Set each with \`tugd secret set PATH --env ${envId}\`.`,
    });
  };
  await check()
    // As with a publish, the nodes wait for a vault that is down.
    .catch((error: unknown) => (isFailure(error) && error.temporary ? undefined : Promise.reject(error)))
    .catch(located(() => placeIn(request.file, envId, file)));
}

/** For the bundles that no node has yet. */
async function secretVerdicts(hub: Hub, { envs }: SyncRequest): Promise<Verdicts> {
  const verdicts = new Map<DeclaredStack, Awaited<ReturnType<typeof checkSecrets>>>();
  for (const { env_id, stacks } of envs) {
    const given = await hub.db.selectFrom("node_specs").select("sha").distinct().where("env_id", "=", env_id).execute();
    const shas = new Set(given.map(({ sha }) => sha));
    for (const stack of stacks.filter(({ entry }) => !shas.has(entry.sha))) {
      const manifest = (await heldManifest(hub.db, env_id, stack)) ?? stack.manifest;
      verdicts.set(stack, await checkSecrets(hub, env_id, manifest?.entries ?? []));
    }
  }
  return verdicts;
}

async function heldManifest(db: Db, envId: string, { entry }: DeclaredStack): Promise<Manifest | undefined> {
  const bundle = await findBundle(db, envId, entry.sha);
  return bundle && manifestSchema.parse(JSON.parse(bundle.manifest));
}

async function syncAll(
  job: Sync,
  tx: Tx,
  verdicts: Verdicts,
  answers: ReadonlyMap<string, Answered>,
): Promise<SyncResult> {
  const { hub, caller, request, source } = job;
  await job.guard?.(tx);
  const result: SyncResult = {
    ...{ applied: false, changed: false, commit: request.commit && shownCommit(request.commit) },
    ...{ missing: [], environments: [], stacks: [], unchanged: [], unlisted: [], drift: [], waits: [], warnings: [] },
  };
  for (const file of request.envs) {
    const { env_id } = file;
    const call = { hub, tx, caller, envId: env_id };
    const created = await createIfNew(job, tx, file).catch(located(() => placeIn(request.file, env_id, file)));
    const missing = new Set(request.signed ? await unsignedIn(tx.db, file) : []);
    const manifestOf = async (stack: DeclaredStack): Promise<Published> => {
      const held = await heldManifest(tx.db, env_id, stack);
      if (!held) missing.add(stack.name);
      const manifest = held ?? stack.manifest;
      if (manifest) return manifest;
      throw new Failure("NOT_FOUND", `The hub holds no bundle ${shortSha(stack.entry.sha)}.`, {
        remedy: "Give the stack a `path` in place of `bundle`.",
      });
    };
    const place: EnvSync["place"] = async (owners) => {
      requireAdmin(caller, `Placing ${someOf([...owners.keys()])}`);
      if (await answers.get(env_id)?.(tx)) return;
      const saving = savingOf(env_id, { actor: caller.name, plan: ({ plan }) => planWith(call, plan, owners) });
      throw new Unasked(env_id, () => ask(hub, env_id, saving, caller.name));
    };
    const checkSecrets = (stack: DeclaredStack): string[] => verdicts.get(stack)?.({ warnings: [] }).warnings ?? [];
    const { details, ...found } = await syncEnv({ call, request, file, source, manifestOf, checkSecrets, place });
    if (created || details.length > 0) result.environments.push({ env_id, created, details });
    result.missing.push(...[...missing].map((stack) => ({ env_id, stack })));
    for (const key of ["stacks", "unchanged", "unlisted", "drift", "waits", "warnings"] as const)
      (result[key] as unknown[]).push(...found[key]);
    if (found.stacks.length + details.length === 0) continue;
    const what = someOf([...found.stacks.map(({ stack }) => stack), ...(details.length > 0 ? ["its settings"] : [])]);
    const from = request.commit ? ` at commit ${commitLine(request.commit)}` : "";
    tx.event({
      actor: caller.name,
      envId: env_id,
      kind: "fleet.synced",
      detail: `Synced ${request.file}${from}: ${what}.`,
    });
  }
  const changed = result.environments.length + result.stacks.length > 0;
  return { ...result, changed, applied: !request.dry_run && result.missing.length === 0 };
}

async function createIfNew({ caller }: Sync, tx: Tx, { env_id, production = true }: DeclaredEnv): Promise<boolean> {
  if (await tx.db.selectFrom("environments").select("env_id").where("env_id", "=", env_id).executeTakeFirst())
    return false;
  if (caller.role !== "admin") {
    throw new Failure("NOT_FOUND", "There is no such environment.", {
      remedy: `See \`tugd env list\`, or have an admin run \`tugd env add ${env_id}\`.`,
    });
  }
  requireReach(caller, "hub");
  await addEnvironment(tx, env_id, production, caller.name);
  return true;
}

async function unsignedIn(db: Db, { env_id, stacks }: DeclaredEnv): Promise<string[]> {
  const rows = await db
    .selectFrom("bundles")
    .select("sha")
    .where("env_id", "=", env_id)
    .where("signed", "=", 0)
    .execute();
  const unsigned = new Set(rows.map(({ sha }) => sha));
  return stacks.filter(({ entry, path }) => path && unsigned.has(entry.sha)).map(({ name }) => name);
}
