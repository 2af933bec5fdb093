// Hubs before this migration stored only each node's order. Every node keeps its generation, sha and vars.
import type { Kysely } from "kysely";
import type { Manifest } from "../../bundle/manifest.ts";
import { batches } from "../store/batches.ts";
import { type Migrations, required } from "../store/migrate.ts";
import type { Tables } from "../store/schema.ts";
import type { StoredSpec } from "./desired.ts";
import { digestOf, type Entry } from "./past.ts";
import { type Revision, type VarValue, varsFor } from "./revision.ts";
import {
  follower,
  type Goal,
  LEAVE_ALONE,
  type Placement,
  pin,
  type StackSpec,
  type Target,
  withTarget,
} from "./spec.ts";
import { rowOf } from "./stack.ts";
import type { SpecRow } from "./tables.ts";

type Order = Pick<SpecRow, "node_id" | "sha" | "generation" | "vars" | "assigned_at"> & {
  allow_rollback: number;
  /** -1 keeps, 1 purges, and 0 leaves it to the node. */
  purge_volumes: number;
  /** 1 returns to a release that the node kept, and 3 to its secret values as well. */
  retained: number;
  release_id: string | null;
  published?: number | null;
  pull?: number | null;
  earlier_shas?: string;
};

interface Earlier
  extends Pick<
    Tables,
    | "stacks"
    | "revisions"
    | "vars"
    | "nodes"
    | "bundles"
    | "applied_releases"
    | "rollouts"
    | "rollout_members"
    | "limited_values"
  > {
  assignments: SpecRow & Order;
  targets: { env_id: string; stack: string; labels: string; sha: string; generation: number; allow_rollback: number };
  placement_ledgers: { env_id: string; ledger: string };
}
type Db = Kysely<Earlier>;
type Key = { env_id: string; stack: string };

export const specMigrations: Migrations = {
  async "specs-1"(unknown) {
    const db = unknown as unknown as Db;
    await db.schema
      .createTable("revisions")
      .addColumn("env_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("id", "bigint", required)
      .addColumn("sha", "text", required)
      .addColumn("body", "text", required)
      .addPrimaryKeyConstraint("revisions_key", ["env_id", "stack", "id"])
      .execute();
    const added = [
      ["stacks", "spec", "text", "{}"],
      ["stacks", "several_nodes", "integer", 0],
      ["vars", "kept", "integer", 0],
      ["vars", "unset", "integer", 0],
      ["applied_releases", "generation", "bigint"],
      ["assignments", "revision", "bigint"],
      ["assignments", "terms", "text", "{}"],
      ["assignments", "issued", "bigint", 0],
      ["assignments", "named", "bigint", 0],
      ["assignments", "hold", "text"],
      ["assignments", "past", "text", "[]"],
    ] as const;
    for (const [table, name, type, initial] of added) {
      await db.schema
        .alterTable(table)
        .addColumn(name, type, (column) => (initial === undefined ? column : column.notNull().defaultTo(initial)))
        .execute();
    }
    const rows: SpecRow[] = [];
    for (const key of await db.selectFrom("stacks").select(["env_id", "stack"]).execute())
      rows.push(...(await convert(db, key)));

    await db.deleteFrom("assignments").execute();
    for (const column of ["allow_rollback", "purge_volumes", "retained", "release_id", "published", "pull"]) {
      await db.schema.alterTable("assignments").dropColumn(column).execute();
    }
    for (const batch of batches(rows))
      await db
        .insertInto("assignments")
        .values(batch as never)
        .execute();
    await db.deleteFrom("applied_releases").where("position", "=", 0).execute();
    await db.schema.alterTable("applied_releases").dropColumn("withdrawn").execute();
    await db.schema.dropTable("targets").execute();
    await db.schema.alterTable("assignments").renameTo("node_specs").execute();
  },
};

/** Makes revisions as they are asked for, each with the stored vars, or with those that one node has in their place. */
async function reviser(db: Db, key: Key) {
  const bundles = await db
    .selectFrom("bundles")
    .select(["sha", "manifest"])
    .where((eb) => eb.and(key))
    .execute();
  const manifests = new Map(bundles.map(({ sha, manifest }): [string, Manifest] => [sha, JSON.parse(manifest)]));
  const inScope = <Row extends { stack: string }>(rows: Row[]): Row[] =>
    rows.filter(({ stack }) => ["", key.stack].includes(stack));
  const marks = inScope(
    await db
      .selectFrom("limited_values")
      .selectAll()
      .where((eb) => eb.and({ env_id: key.env_id, kind: "var" }))
      .execute(),
  );
  const stored: VarValue[] = inScope(
    await db
      .selectFrom("vars")
      .select(["stack", "node_id", "name", "value"])
      .where("env_id", "=", key.env_id)
      .execute(),
  ).map((row) => ({
    ...row,
    ...(marks.some(({ stack, place, name }) => stack === row.stack && place === row.node_id && name === row.name) && {
      limited: true,
    }),
  }));
  const made = new Map<string, Revision>();
  const of = (sha: string, content: Partial<Revision> = {}): Revision => {
    const id = JSON.stringify([sha, content]);
    const { vars: names = [], allow_privileged: privileged = "unknown" as const } = manifests.get(sha) ?? {};
    const values = made.has(id) ? [] : stored.filter(({ name }) => names.includes(name));
    if (!made.has(id))
      made.set(id, {
        id: made.size + 1,
        sha,
        privileged,
        names,
        values,
        published: 0,
        varsSet: 0,
        refreshed: 0,
        ...content,
      });
    return made.get(id) as Revision;
  };
  return { made, of, holds: (sha: string): boolean => manifests.has(sha) };
}

async function convert(db: Db, key: Key): Promise<SpecRow[]> {
  const { env_id, stack } = key;
  const revisions = await reviser(db, key);
  const changes = await (db as unknown as Kysely<Tables>)
    .selectFrom("changes")
    .select(["sha", "generation"])
    .where((eb) => eb.and(key))
    .where("kind", "=", "publish")
    .orderBy("generation")
    .execute();
  const publishedAt = new Map(changes.map(({ sha, generation }) => [sha, generation]));
  const plain = (sha: string): Revision => revisions.of(sha, { published: publishedAt.get(sha) ?? 0 });
  const orders = await db
    .selectFrom("assignments")
    .selectAll()
    .where((eb) => eb.and(key))
    .execute();
  const enrolled = await db
    .selectFrom("nodes")
    .select(["node_id", "labels"])
    .where("env_id", "=", env_id)
    .where("revoked_at", "is", null)
    .execute();
  const nodes = enrolled.map(({ node_id, labels }) => ({ id: node_id, labels: JSON.parse(labels) }));

  const pasts = new Map<string, Entry[]>();
  const applied = db
    .selectFrom("applied_releases")
    .select(["node_id", "sha"])
    .where((eb) => eb.and(key))
    .where("position", ">", 0)
    .orderBy("position");
  for (const { node_id, sha } of await applied.where("withdrawn" as "position", "=", 0).execute()) {
    // The vars that it ran with are not known, so the node is asked for no release in particular.
    const entry: Entry[] = revisions.holds(sha)
      ? [[plain(sha).id, 0, digestOf({ sha, vars: varsFor(plain(sha), node_id) }), null]]
      : [];
    pasts.set(node_id, [...(pasts.get(node_id) ?? []), ...entry].slice(-10));
  }
  const latest = new Map((await applied.execute()).map(({ node_id, sha }) => [node_id, sha]));

  const specFrom = (order: Order): StoredSpec => {
    const { node_id, sha, generation, vars, retained, release_id } = order;
    const exact = (of: string): Revision => {
      const values = Object.entries<string>(JSON.parse(vars)).map(([name, value]) => ({
        stack,
        node_id: "",
        name,
        value,
      }));
      return revisions.of(of, {
        published: plain(of).published,
        values,
        names: [...new Set([...plain(of).names, ...values.map(({ name }) => name)])],
      });
    };
    const terms = {
      allow_rollback: order.allow_rollback === 1,
      published: order.published ?? undefined,
      pull: order.pull === 1 || undefined,
      retained: retained === 1 || retained === 3 ? { release_id, with_secrets: retained === 3 } : undefined,
      volumes: (["keep", undefined, "purge"] as const)[order.purge_volumes + 1],
    };
    const revision = sha && (varsFor(plain(sha), node_id) === vars ? plain(sha) : exact(sha)).id;
    const [past, earlierShas] = [pasts.get(node_id) ?? [], JSON.parse(order.earlier_shas ?? "[]")];
    return {
      generation,
      revision: revision || null,
      sha,
      vars,
      terms,
      issued: 0,
      named: generation,
      hold: null,
      past,
      earlierShas,
      givenAt: order.assigned_at,
    };
  };
  const specs = new Map(orders.map((order) => [order.node_id, specFrom(order)]));
  const goalOf = (spec: StoredSpec | undefined): Goal =>
    spec ? { revision: spec.revision ?? "absent", at: 0, allowRollback: spec.terms.allow_rollback } : LEAVE_ALONE;

  const rollout = await db
    .selectFrom("rollouts")
    .selectAll()
    .where((eb) => eb.and(key))
    .where("outcome", "is", null)
    .executeTakeFirst();
  const members = rollout
    ? await db
        .selectFrom("rollout_members")
        .selectAll()
        .where("rollout_id", "=", rollout.id)
        .where("witness", "=", 0)
        .execute()
    : [];
  const reached = new Map(
    members
      .filter((one) => one.generation !== null && specs.get(one.node_id)?.sha === one.sha)
      .map((one) => [one.node_id, one]),
  );
  const admitted = Object.fromEntries(
    [...reached].map(([id, { prior_sha }]) => [id, prior_sha ? plain(prior_sha).id : null]),
  );

  const { placement, stranded } = await placementIn(db, key);
  const labelled = await db
    .selectFrom("targets")
    .selectAll()
    .where((eb) => eb.and(key))
    .orderBy("generation")
    .execute();
  let targets: readonly Target[] = [
    ...labelled.map(({ labels, sha, allow_rollback }) => ({
      labels: JSON.parse(labels),
      revision: plain(sha).id,
      at: 0,
      allowRollback: allow_rollback === 1,
    })),
    ...stranded.map(({ node, sha }) => ({ nodes: [node], revision: plain(sha).id, at: 0, allowRollback: true })),
  ];
  const goals = (id: string): Goal =>
    reached.has(id) ? { revision: admitted[id] ?? null, at: 0 } : goalOf(specs.get(id));
  const isAllDown = targets.length === 0 && !rollout && orders.length > 0 && orders.every(({ sha }) => sha === null);
  if (isAllDown) {
    const before = pin(
      [],
      nodes.filter(({ id }) => specs.has(id)),
      ({ id }) => ({ revision: pasts.get(id)?.at(-1)?.[0] ?? null, at: -1 }),
    );
    targets = [...before.map((target) => ({ ...target, pinned: undefined })), { revision: "absent", at: 0 }];
  } else {
    // A node with an order of its own was selected by a publish or a `down`. One without has none to come.
    targets = pin(targets, nodes, ({ id }) => goals(id)).map((target) => ({
      ...target,
      pinned: target.revision === null || undefined,
    }));
  }

  let spec: Omit<StackSpec, "frozen"> = { targets, placement };
  if (rollout) {
    const { later_labels, allow_rollback: allowRollback, pull } = JSON.parse(rollout.settings);
    const { sha, generation: at, kind: strategy } = rollout;
    const ids = new Set(members.map(({ node_id }) => node_id));
    const witnesses = await db
      .selectFrom("rollout_members")
      .select("node_id")
      .where("rollout_id", "=", rollout.id)
      .where("witness", "=", 1)
      .execute();
    const select = later_labels ? { labels: later_labels } : { nodes: [...ids] };
    const next = sha
      ? withTarget(targets, { ...select, revision: revisions.of(sha, { published: at, pull }).id, at, allowRollback })
      : pin(
          targets,
          nodes.filter(({ id }) => ids.has(id) && specs.get(id)?.sha),
          ({ id }) => ({ ...goalOf(specs.get(id)), at }),
        );
    const others = nodes.filter(({ id }) => witnesses.some(({ node_id }) => node_id === id));
    spec = { ...spec, rollout: { strategy, admitted, targets: pin(next, others, follower(targets)) } };
    for (const [node_id, { earlier }] of reached) {
      const had = specs.get(node_id) as StoredSpec;
      specs.set(node_id, { ...had, issued: at, hold: strategy === "lockstep" ? "lockstep" : null });
      const order: Order | null = JSON.parse(earlier ?? "null");
      await db
        .updateTable("rollout_members")
        .set({ earlier: JSON.stringify({ spec: order ? specFrom(order) : undefined, revision: admitted[node_id] }) })
        .where((eb) => eb.and({ rollout_id: rollout.id, node_id }))
        .execute();
    }
  }

  for (const { id, sha, ...body } of revisions.made.values()) {
    await db
      .insertInto("revisions")
      .values({ ...key, id, sha, body: JSON.stringify(body) })
      .execute();
  }
  const several_nodes = Number(orders.filter(({ sha }) => sha).length > 1);
  await db
    .updateTable("stacks")
    .set({ spec: JSON.stringify(spec), several_nodes })
    .where((eb) => eb.and(key))
    .execute();
  for (const { node_id, sha, generation } of orders) {
    if (!sha || latest.get(node_id) !== sha) continue;
    await db
      .updateTable("applied_releases")
      .set({ generation })
      .where((eb) => eb.and({ node_id, stack, sha }))
      .execute();
  }
  const { owners, move } = placement ?? {};
  return [...specs].flatMap(([id, own]) => {
    const hold = move?.to === id ? "placement" : move?.draining && move.from === id ? "draining" : own.hold;
    // The plan kept such an order from its node.
    if (own.sha && owners && !owners.includes(id) && move?.to !== id) return [];
    return rowOf({ envId: env_id, name: stack }, id, own.sha ? { ...own, hold } : own);
  });
}

interface PlacementState {
  readonly plan: { readonly deployments: Record<string, { readonly instances: readonly { readonly node: string }[] }> };
  readonly moves: readonly {
    readonly service: string;
    readonly from: string;
    readonly to: string;
    readonly phase: string;
  }[];
  /** What the instances of revoked nodes were to run. */
  readonly stranded?: readonly { readonly service: string; readonly node: string; readonly sha: string }[];
}

async function placementIn(
  db: Db,
  { env_id, stack }: Key,
): Promise<{ placement?: Placement; stranded: NonNullable<PlacementState["stranded"]> }> {
  const row = await db.selectFrom("placement_ledgers").select("ledger").where("env_id", "=", env_id).executeTakeFirst();
  try {
    const { plan, moves, stranded = [] }: PlacementState = JSON.parse(row?.ledger ?? "");
    const owners = new Map(Object.entries(plan.deployments)).get(stack)?.instances.map(({ node }) => node);
    const open = moves.find(({ service, phase }) => service === stack && phase !== "failed");
    const move = open && { from: open.from, to: open.to, draining: open.phase === "draining" };
    return {
      ...(owners && { placement: { owners, move } }),
      stranded: stranded.filter(({ service }) => service === stack),
    };
  } catch {
    // There is no plan, or it is damaged, and then its own check keeps everything from starting.
    return { stranded: [] };
  }
}
