// A stack as a transaction sees it: its spec, the revisions that it points at, and the environment's nodes.
import type { Window } from "../../protocol/rules.ts";
import { readStatus } from "../status/status.ts";
import { envLock } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import type { NodeState, StoredSpec } from "./desired.ts";
import type { Revision } from "./revision.ts";
import { revisionsIn, type StackSpec } from "./spec.ts";
import { loadRevisions } from "./stored-revisions.ts";
import type { SpecRow } from "./tables.ts";

/** Only `reconcile` changes it. */
export interface Stack {
  readonly envId: string;
  readonly name: string;
  /** It has never been published. */
  readonly isNew: boolean;
  /** The last that was given out. */
  readonly generation: number;
  readonly spec: StackSpec;
  readonly envWindow: Window | undefined;
  /** Sorted. A revoked one is among them only while it has a spec. */
  readonly nodes: readonly NodeState[];
  /** Those that the spec and the nodes' specs point at, and any that have been loaded or made since. */
  readonly revisions: Map<number, Revision>;
}

/** With `nodeIds`, only those nodes are read, and `reconcile` leaves the others as they are. */
export async function openStack(tx: Tx, envId: string, name: string, nodeIds?: readonly string[]): Promise<Stack> {
  await tx.lock(envLock(envId));
  return readStack(tx.db, envId, name, nodeIds);
}

/** The same with no lock, for those who only read. */
export async function readStack(db: Db, envId: string, name: string, nodeIds?: readonly string[]): Promise<Stack> {
  return stackIn(db, { envId, envWindow: await envWindowOf(db, envId) }, name, nodeIds);
}

async function stackIn(
  db: Db,
  { envId, envWindow }: Pick<Stack, "envId" | "envWindow">,
  name: string,
  nodeIds: readonly string[] | undefined,
): Promise<Stack> {
  const row = await db
    .selectFrom("stacks")
    .selectAll()
    .where((eb) => eb.and({ env_id: envId, stack: name }))
    .executeTakeFirst();
  const first = row ? undefined : await db.selectFrom("first_generation").selectAll().executeTakeFirstOrThrow();
  const stack: Stack = {
    envId,
    name,
    isNew: !row,
    generation: row?.generation ?? (first?.generation ?? 1) - 1,
    spec: { targets: [], ...JSON.parse(row?.spec ?? "{}"), frozen: row?.frozen === 1 },
    envWindow,
    nodes: nodeIds?.length === 0 ? [] : await readNodes(db, envId, name, nodeIds),
    revisions: new Map(),
  };
  await loadRevisions(db, stack, [
    ...revisionsIn(stack.spec),
    ...stack.nodes.flatMap(({ spec }) => spec?.revision ?? []),
  ]);
  return stack;
}

export async function envWindowOf(db: Db, envId: string): Promise<Window | undefined> {
  const env = await db
    .selectFrom("environments")
    .select("change_window")
    .where("env_id", "=", envId)
    .executeTakeFirst();
  return env?.change_window ? JSON.parse(env.change_window) : undefined;
}

export async function openStacks(tx: Tx, envId: string, nodeIds?: readonly string[]): Promise<Stack[]> {
  const rows = await tx.db.selectFrom("stacks").select("stack").where("env_id", "=", envId).orderBy("stack").execute();
  if (rows.length === 0) return [];
  await tx.lock(envLock(envId));
  const env = { envId, envWindow: await envWindowOf(tx.db, envId) };
  const stacks: Stack[] = [];
  for (const { stack } of rows) stacks.push(await stackIn(tx.db, env, stack, nodeIds));
  return stacks;
}

export function nextGeneration({ generation }: Stack): number {
  return generation + 1;
}

async function readNodes(
  db: Db,
  envId: string,
  stack: string,
  nodeIds: readonly string[] | undefined,
): Promise<NodeState[]> {
  const rows = await db
    .selectFrom("nodes as n")
    .leftJoin("node_specs as a", (on) => on.onRef("a.node_id", "=", "n.node_id").on("a.stack", "=", stack))
    .leftJoin("node_stacks as o", (on) => on.onRef("o.node_id", "=", "n.node_id").on("o.stack", "=", stack))
    .leftJoin("applied_releases as r", (on) =>
      on.onRef("r.node_id", "=", "n.node_id").on("r.stack", "=", stack).onRef("r.sha", "=", "a.sha"),
    )
    .select(["n.node_id", "n.labels", "n.revoked_at", "o.running_sha", "o.status", "o.released_generation"])
    .select(["r.generation as applied_generation", "r.release_id"])
    .select(["a.generation", "a.revision", "a.sha", "a.vars", "a.terms", "a.issued", "a.named", "a.hold"])
    .select(["a.past", "a.earlier_shas", "a.assigned_at"])
    .where("n.env_id", "=", envId)
    .where((eb) => eb.or([eb("n.revoked_at", "is", null), eb("a.generation", "is not", null)]))
    .$if(nodeIds !== undefined, (query) => query.where("n.node_id", "in", nodeIds ?? []))
    .execute();
  // A fleet has few distinct labels and terms, and nothing changes what is parsed.
  const parsed = new Map<string, never>();
  const parse = (text: string): never =>
    parsed.get(text) ?? (parsed.set(text, JSON.parse(text) as never).get(text) as never);
  const nodes = rows.map(
    (row): NodeState => ({
      id: row.node_id,
      labels: parse(row.labels),
      revoked: row.revoked_at !== null,
      released: row.released_generation !== null,
      runningSha: row.running_sha,
      status: readStatus(row.status),
      applied: { generation: row.applied_generation, release: row.release_id },
      spec: row.generation === null ? undefined : specOf(row as unknown as SpecRow, parse),
    }),
  );
  return nodes.sort((a, b) => (a.id < b.id ? -1 : 1));
}

function specOf(row: SpecRow, parse: (text: string) => never): StoredSpec {
  const { generation, revision, sha, vars, issued, named, hold } = row;
  const [terms, earlierShas, past] = [parse(row.terms), parse(row.earlier_shas), JSON.parse(row.past)];
  return { generation, revision, sha, vars, terms, issued, named, hold, past, earlierShas, givenAt: row.assigned_at };
}

export function rowOf({ envId, name }: Pick<Stack, "envId" | "name">, nodeId: string, spec: StoredSpec): SpecRow {
  return {
    node_id: nodeId,
    stack: name,
    env_id: envId,
    action: spec.sha === null ? "down" : "apply",
    generation: spec.generation,
    revision: spec.revision,
    sha: spec.sha,
    vars: spec.vars,
    terms: JSON.stringify(spec.terms),
    issued: spec.issued,
    named: spec.named,
    hold: spec.hold,
    past: JSON.stringify(spec.past),
    earlier_shas: JSON.stringify(spec.earlierShas),
    assigned_at: spec.givenAt,
  };
}

/** The specs of a stack's nodes, for those who only read. A revoked node has none. */
export function specRowsIn(
  db: Db,
  env_id: string,
  stack: string,
): Promise<Pick<SpecRow, "node_id" | "sha" | "generation" | "terms" | "assigned_at">[]> {
  return db
    .selectFrom("node_specs")
    .select(["node_id", "sha", "generation", "terms", "assigned_at"])
    .where((eb) => eb.and({ env_id, stack }))
    .execute();
}
