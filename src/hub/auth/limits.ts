import { LIMITS_FEATURE } from "../../bundle/features.ts";
import type { Manifest } from "../../bundle/manifest.ts";
import { type Checkin, type Limits, MAX_SHARED } from "../../protocol/checkin.ts";
import { type Hub, perHub } from "../hub.ts";
import type { Terms } from "../reconcile/desired.ts";
import type { Value } from "../secrets/limited-inputs.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { prepared } from "../store/prepared.ts";
import type { Db } from "../store/transaction.ts";

// Only a node resolves a bundle's Compose files, so it is the node that keeps a limited token within its stack. The hub
// remembers what such a token supplied, and says so in every spec that carries it, whoever changes that spec.

/** By node and stack: the last generation whose withholding this hub has logged. */
const withheldOf = perHub(() => new Map<string, number>());

/** By node and stack: the limits of a spec, which check-ins that show it applied need not read again. */
const knownOf = perHub(() => new Map<string, { generation: number; limits: Limits | undefined }>());

interface Spec {
  readonly stack: string;
  readonly sha: string;
  readonly generation: number;
  /** JSON `Terms`. */
  readonly terms: string;
}

function marks(db: Db, envId: string, stack: string) {
  return db
    .selectFrom("limited_values as m")
    .where("m.env_id", "=", envId)
    .where((eb) => eb.or([eb("m.stack", "=", ""), eb("m.stack", "=", stack)]));
}

/** A publish has each of its nodes ask this. The manifest is large, and matters only if a value is marked. */
const bundleOf = prepared((db, envId: string, stack: string, sha: string) =>
  db
    .selectFrom("bundles as b")
    .leftJoin("published as p", (join) => join.onRef("b.env_id", "=", "p.env_id").onRef("b.sha", "=", "p.sha"))
    .select("p.limited")
    .select((eb) =>
      eb
        .case()
        .when(eb.exists(marks(db, envId, stack).select("m.name")))
        .then(eb.ref("b.manifest"))
        .end()
        .as("manifest"),
    )
    .where("b.env_id", "=", envId)
    .where("b.sha", "=", sha),
);

const markedFor = prepared((db, envId: string, stack: string) => marks(db, envId, stack).selectAll());

/** The limits that go with a node's spec. One that this agent would carry out without them is `withheld`. */
export async function limitsFor(
  hub: Hub,
  node: NodeRow,
  { host }: Checkin,
  spec: Spec,
  isNew: boolean,
): Promise<Limits | "withheld" | undefined> {
  const key = `${node.node_id} ${spec.stack}`;
  const known = knownOf(hub).get(key);
  if (!isNew && known?.generation === spec.generation) return known.limits;
  const limits = await limitsOf(hub, node, spec);
  knownOf(hub).set(key, { generation: spec.generation, limits });
  if (!limits || !isNew || host.supports?.includes(LIMITS_FEATURE)) return limits;
  await noteWithheld(hub, node, spec);
  return "withheld";
}

async function limitsOf(hub: Hub, node: NodeRow, { stack: name, sha, terms }: Spec): Promise<Limits | undefined> {
  const [{ db }, { env_id }] = [hub, node];
  const [bundle] = await bundleOf(hub, env_id, name, sha);
  // What the hub does not hold was started on the node itself.
  if (!bundle) return undefined;
  const { manifest } = bundle;
  const stored = manifest
    ? limitedVariables(JSON.parse(manifest), node.node_id, await markedFor(hub, env_id, name))
    : [];
  const values = [...new Set([...stored, ...((JSON.parse(terms) as Terms).limited ?? [])])];
  if (bundle.limited === 0 && values.length === 0) return undefined;
  const published = db.selectFrom("published").select("shared").distinct();
  const shared = await published.where((eb) => eb.and({ env_id, stack: name })).execute();
  const stacks = await db.selectFrom("stacks").select("stack").where("env_id", "=", env_id).orderBy("stack").execute();
  return {
    bundle: bundle.limited !== 0,
    values,
    shared: [...new Set(shared.flatMap((row): string[] => JSON.parse(row.shared)))].sort(),
    namesakes: stacks.map(({ stack }) => stack).filter((other) => other !== name && other.startsWith(name)),
  };
}

function limitedVariables({ vars, entries }: Manifest, nodeId: string, marked: readonly Value[]): string[] {
  const isMarked = (kind: Value["kind"], name: string, ...places: string[]): boolean =>
    marked.some((value) => value.kind === kind && value.name === name && places.includes(value.place));
  return [
    ...vars.filter((name) => isMarked("var", name, "", nodeId)),
    ...entries.filter(({ key, path }) => isMarked("secret", key, path)).map((entry) => entry.var),
  ];
}

async function noteWithheld(hub: Hub, node: NodeRow, { stack, generation }: Spec): Promise<void> {
  const key = `${node.node_id} ${stack}`;
  if (withheldOf(hub).get(key) === generation) return;
  withheldOf(hub).set(key, generation);
  const detail = `AGENT_TOO_OLD: A token that is limited to stacks changed ${stack}, and this agent would ignore the limit. Upgrade tugd there.`;
  const about = { envId: node.env_id, nodeId: node.node_id, stack };
  await hub.write([], async (tx) => tx.event({ actor: "hub", kind: "stack.withheld", detail, ...about }));
}

/** Keeps what nodes say that a stack has outside itself, so that it has the same on a node that it comes to later. */
export async function noteShared(hub: Hub, { env_id, node_id }: NodeRow, { stacks }: Checkin): Promise<void> {
  for (const { name: stack, applied_sha: sha, shared } of stacks) {
    if (!sha || !shared?.length) continue;
    const assigned = hub.db
      .selectFrom("node_specs")
      .select("sha")
      .where((eb) => eb.and({ node_id, stack }));
    const row = await hub.db
      .selectFrom("published")
      .select("shared")
      .where((eb) => eb.and({ env_id, stack, sha }))
      .where("sha", "in", assigned.$castTo<{ sha: string }>())
      .executeTakeFirst();
    const all = row && JSON.stringify([...new Set([...JSON.parse(row.shared), ...shared])].slice(0, MAX_SHARED));
    if (!all || all === row.shared) continue;
    await hub.write([], (tx) =>
      tx.db
        .updateTable("published")
        .set({ shared: all })
        .where((eb) => eb.and({ env_id, sha }))
        .execute(),
    );
  }
}
