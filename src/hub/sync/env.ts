// One environment's share of a sync, inside its transaction.
import { canonicalJson } from "../../core/canonical-json.ts";
import { Failure, located } from "../../core/failure.ts";
import { keptCommit } from "../../protocol/commit.ts";
import type { ChangeKind } from "../../protocol/operator.ts";
import type { DeclaredEnv, DeclaredStack, Entry, StackChange, SyncRequest, SyncResult } from "../../protocol/sync.ts";
import { inScope, isLimited } from "../auth/caller.ts";
import { deviationsOf, isUp } from "../declared/compare.ts";
import { driftIn } from "../declared/drift.ts";
import { type EnvState, readEnv, writeDeclared } from "../declared/state.ts";
import type { Declared, FileRecord, StackRecord } from "../declared/tables.ts";
import { openStack } from "../reconcile/stack.ts";
import { readVars } from "../reconcile/vars.ts";
import { needsOf } from "../reconcile/wait-gates.ts";
import { down } from "../stacks/down.ts";
import type { Published } from "../stacks/publish.ts";
import { renew } from "../stacks/vars.ts";
import type { Db } from "../store/transaction.ts";
import { waitNotes } from "../waits.ts";
import { type Decision, decide, decideSettings, earlierFiles, inOrder, lists, newVarsIn, WAYS_OUT } from "./decide.ts";
import { settingChanges, stackChange } from "./report.ts";
import { type EnvCall, newOwners, storeSettings } from "./settings.ts";
import { rulesOf, syncStack } from "./stack.ts";
import { skipWindow, supersede } from "./under-way.ts";
import { placeIn, refuseUnsetVars, staleness, strangerIn, vet } from "./vet.ts";

export interface EnvSync {
  readonly call: EnvCall;
  readonly request: SyncRequest;
  readonly file: DeclaredEnv;
  /** The source that syncs, if one does. */
  readonly source: string | undefined;
  manifestOf(stack: DeclaredStack): Promise<Published>;
  /** For a stack that has been published: refuses it if its secrets are missing, or gives more warnings. */
  checkSecrets(stack: DeclaredStack): string[];
  place(owners: ReadonlyMap<string, string | null>): Promise<void>;
}

export type EnvResult = Pick<SyncResult, "stacks" | "unchanged" | "unlisted" | "drift" | "waits" | "warnings"> & {
  readonly details: string[];
};

export async function syncEnv(sync: EnvSync): Promise<EnvResult> {
  const { call, request, file } = sync;
  const { tx, caller, envId } = call;
  const at = (where: { line?: number; name?: string }) => located(() => placeIn(request.file, envId, where));
  const before = await readEnv(tx.db, envId);
  const { stacks, warnings } = vet(before, file, request.file);
  const followed = await followedByOthers(tx.db, before, sync.source);
  for (const stack of sync.source ? stacks : []) await refuseFollowed(followed, stack).catch(at(stack));
  const waysOut = await waysOutSince(tx.db, before);
  const mode = { ...request, newVars: newVarsIn(before, file) };
  const decisions = stacks.map((stack) => decide(before, stack, waysOut.get(stack.name) ?? new Set(), mode));

  const aborted = new Map<string, "own" | "update">();
  for (const one of decisions) {
    const which = await supersede({ ...call, stack: one.declared.name }, before, one).catch(at(one.declared));
    if (which) aborted.set(one.declared.name, which);
  }
  const start = aborted.size > 0 ? await readEnv(tx.db, envId) : before;
  const mayLabel = caller.role === "admin" && !isLimited(caller);
  const settings = decideSettings(start, file, decisions, { ...request, mayLabel });
  const varNames = await storeSettings(call, settings.edits).catch(at(file));
  const owners = newOwners(start, decisions);
  if (owners.size > 0) await sync.place(owners).catch(at(file));

  const settled = settings.edits.size + owners.size > 0 ? await readEnv(tx.db, envId) : start;

  const due = decisions.flatMap(({ declared, entry }) => {
    const owesImages = aborted.get(declared.name) === "update";
    return entry && (owesImages || !isInLine(settled, declared.name, entry)) ? { declared, entry, owesImages } : [];
  });
  const published = new Set<string>();
  for (const { declared, entry, owesImages } of due) {
    const manifest = (): Promise<Published> => sync.manifestOf(declared);
    const on = { call: { ...call, stack: declared.name }, request, before: start, env: settled, declared, manifest };
    const said = await syncStack({ ...on, owesImages }, entry)
      .then((own) => own && [...own, ...sync.checkSecrets(declared)])
      .catch(at(declared));
    if (said) published.add(declared.name);
    warnings.push(...(said ?? []).map((one) => `${declared.name} in ${envId}: ${one}`));
  }

  const byName = new Map(stacks.map((stack) => [stack.name, stack]));
  const others = [...before.stacks.keys()].filter((name) => !byName.has(name) && inScope(caller, envId, name));
  const unlisted = others.filter((name) => isUp(before, name) && !followed.has(name));
  // A source takes down only what it has brought.
  const isOwn = (name: string): boolean => !sync.source || before.declared.stacks.get(name)?.source === sync.source;
  const pruned = request.prune ? unlisted.filter(isOwn) : [];
  const everywhere = { nodes: [], labels: {}, purge_volumes: false, despite_users: request.despite_users };
  for (const stack of dependantsFirst(before, pruned)) await down({ ...call, stack }, everywhere, "keep");

  const values = await readVars(tx.db, envId, varNames);
  for (const name of settled.stacks.keys()) {
    const isUser = varNames.some((one) => lists(settled, { name }, one));
    if (!isUser || published.has(name) || !inScope(caller, envId, name)) continue;
    const waves = (byName.get(name)?.entry ?? settled.stacks.get(name)?.spec.rules)?.waves;
    await renew({ ...call, stack: name }, { names: varNames, waves, now: request.now }, values).catch(
      at(byName.get(name) ?? file),
    );
  }

  const hurried = new Map<string, StackChange["nodes"]>();
  for (const { name } of request.now ? stacks : []) {
    const nodes = await skipWindow({ ...call, stack: name });
    if (nodes.length > 0) hurried.set(name, nodes);
  }

  const isTouched = due.length + pruned.length + varNames.length + hurried.size > 0;
  const after = isTouched ? await readEnv(tx.db, envId) : settled;
  const said = settingChanges(before, after);
  const changes = [...byName.keys(), ...others].flatMap((name) => {
    const change = stackChange(before, after, name, said.get(name) ?? [], hurried.get(name));
    return change ? { ...change, ...(pruned.includes(name) && { action: "prune" as const }) } : [];
  });
  const details = [
    ...(said.get("") ?? []),
    ...[...owners].map(([stack, node]) =>
      node ? `Place ${stack} on ${node} alone.` : `Take ${stack} out of the plan.`,
    ),
  ];
  const stale = staleness(before, file, request);
  if (stale && !request.allow_rollback && changes.length + details.length > 0) throw stale;
  for (const change of changes) {
    const stack = byName.get(change.stack);
    if (stack) refuseUnsetVars(after, stack, change, request.file);
  }
  const fileRecord = { ...settings.record, commit: request.commit && keptCommit(request.commit) };
  const isRecorded = !stale || request.allow_rollback;
  const declared = isRecorded ? nextDeclared(sync, { before, settled, after }, decisions, fileRecord) : before.declared;
  await writeDeclared(tx, before, declared);

  const isShown = ({ stack }: { stack: string | null }): boolean => stack === null || byName.has(stack);
  const kept = driftIn({ ...after, declared }, caller).filter(isShown);
  const undone = after === before ? [] : driftIn(before, caller).filter(isShown);
  const changed = new Set(changes.map(({ stack }) => stack));
  const keyOf = (stack: string): { env_id: string; stack: string } => ({ env_id: envId, stack });
  return {
    ...{ stacks: changes, details, warnings, waits: await waitsOf(call, changed) },
    unchanged: [...byName.keys()].filter((name) => !changed.has(name)).map(keyOf),
    unlisted: unlisted.filter((name) => !pruned.includes(name)).map(keyOf),
    drift: [
      ...kept.map((one) => ({ ...one, undone: false })),
      ...undone
        .filter(({ stack }) => !kept.some((one) => one.stack === stack))
        .map((one) => ({ ...one, undone: true })),
    ],
  };
}

async function waitsOf({ hub, tx, envId }: EnvCall, names: Iterable<string>): Promise<string[]> {
  const notes: string[] = [];
  for (const name of names) notes.push(...(await waitNotes(hub, tx.db, await openStack(tx, envId, name))));
  return notes;
}

function isInLine(env: EnvState, name: string, entry: Entry): boolean {
  const hasRules = canonicalJson(rulesOf(entry)) === canonicalJson(env.stacks.get(name)?.spec.rules ?? {});
  return hasRules && !strangerIn(env, name, entry) && deviationsOf(env, name, entry).length === 0;
}

/** By stack: the source that follows it. */
async function followedByOthers(db: Db, { declared }: EnvState, own: string | undefined): Promise<Map<string, string>> {
  const sources = (await db.selectFrom("sources").select("name").execute()).map(({ name }) => name);
  return new Map(
    [...declared.stacks].flatMap(([name, { source, left }]) =>
      source && !left && source !== own && sources.includes(source) ? [[name, source]] : [],
    ),
  );
}

async function refuseFollowed(followed: ReadonlyMap<string, string>, { name }: DeclaredStack): Promise<void> {
  if (!followed.has(name)) return;
  throw new Failure("CONFLICT", `The source ${followed.get(name)} has it too.`, {
    remedy: "Take it out of one of the two files.",
  });
}

async function waysOutSince(db: Db, { envId, declared }: EnvState): Promise<Map<string, Set<ChangeKind>>> {
  const rows = await db
    .selectFrom("changes")
    .select(["stack", "kind", "generation"])
    .where("env_id", "=", envId)
    .where("kind", "in", WAYS_OUT)
    .execute();
  const stopped = await db
    .selectFrom("rollouts")
    .select(["stack", "id"])
    .where("env_id", "=", envId)
    .where("outcome", "in", ["halted", "aborted"])
    .execute();
  const found = new Map<string, Set<ChangeKind>>();
  const note = (stack: string, kind: ChangeKind): unknown =>
    found.set(stack, (found.get(stack) ?? new Set<ChangeKind>()).add(kind));
  for (const { stack, kind, generation } of rows)
    if (generation > (declared.stacks.get(stack)?.since ?? generation)) note(stack, kind);
  for (const { stack, id } of stopped) if (declared.stacks.get(stack)?.rolloutId === id) note(stack, "rollout");
  return found;
}

function dependantsFirst(env: EnvState, names: readonly string[]): string[] {
  const needs = names.map((name) => {
    const { spec, revisions } = env.stacks.get(name) ?? {};
    return [name, spec && revisions ? [...revisions.values()].flatMap((one) => needsOf(spec, one)) : []] as const;
  });
  return [...new Set([...inOrder(new Map(needs)).order, ...names])].reverse();
}

function nextDeclared(
  { call, file, source }: EnvSync,
  { before, settled, after }: Record<"before" | "settled" | "after", EnvState>,
  decisions: readonly Decision[],
  fileRecord: FileRecord,
): Declared {
  const { caller, envId } = call;
  const stacks = new Map<string, StackRecord>();
  const earlier = earlierFiles(before, file);
  const inFile = new Set(file.stacks.map(({ name }) => name));
  const wasInFile = new Set(earlier.flatMap((one) => one.stacks).filter((name) => inScope(caller, envId, name)));
  for (const [name, record] of before.declared.stacks) {
    const hasLeft = wasInFile.has(name) && !inFile.has(name) && record.source === source;
    if (!hasLeft) stacks.set(name, record);
    // Another source may now take it, and this one may still prune it.
    else if (isUp(after, name)) stacks.set(name, { ...record, left: true });
  }
  const drifting = new Set(driftIn(before, caller).map(({ stack }) => stack));
  for (const { declared, record, overrides, moved } of decisions) {
    const { name, entry, path } = declared;
    const [was, is] = [before.stacks.get(name), after.stacks.get(name)];
    // A rollback may have left its trace in the environment's vars alone.
    const isHeld = record && !overrides && (drifting.has(name) || drifting.has(null));
    const rolloutId = is?.rolloutId === was?.rolloutId ? record?.rolloutId : is?.rolloutId;
    stacks.set(name, {
      ...{ entry, path: path ?? record?.path, moved: moved || undefined, source: source ?? record?.source },
      since: isHeld ? record.since : (settled.stacks.get(name)?.generation ?? 0),
      rolloutId: isHeld || rolloutId === is?.rolloutId ? rolloutId : undefined,
    });
  }
  if (isLimited(caller)) return { files: before.declared.files, stacks };
  return { files: [...before.declared.files.filter((one) => !earlier.includes(one)), fileRecord], stacks };
}
