// The values that vars have now, and the revisions that are made of them.
import type { Manifest } from "../../bundle/manifest.ts";
import { canonicalJson } from "../../core/canonical-json.ts";
import { batches } from "../store/batches.ts";
import type { Db, Tx } from "../store/transaction.ts";
import type { Good } from "./past.ts";
import { type Revision, resolver, type VarValue } from "./revision.ts";
import type { Stack } from "./stack.ts";
import { addRevision, loadRevisions, revisionOf } from "./stored-revisions.ts";

/** What a revision of this bundle would be, with the vars as they are now. `manifest` is absent if the hub has none. */
export async function revisionNow(
  db: Db,
  stack: Stack,
  sha: string,
  manifest: Pick<Manifest, "vars" | "allow_privileged" | "needs" | "images"> | undefined,
): Promise<Omit<Revision, "id">> {
  const names = manifest?.vars ?? [];
  const values = await valuesNow(db, stack, names);
  return {
    sha,
    privileged: manifest?.allow_privileged ?? "unknown",
    names,
    values,
    published: 0,
    varsSet: 0,
    refreshed: 0,
    needs: manifest?.needs,
    imagePolicy: manifest?.images,
  };
}

async function valuesNow(db: Db, { envId, name }: Stack, names: readonly string[]): Promise<VarValue[]> {
  return (await readVars(db, envId, names)).filter(({ stack }) => stack === "" || stack === name);
}

/**
 * An earlier revision, for a node that is to start it anew. `var set` has not reached it, so it may lack values.
 * If it runs `stillOn` a node because what came later failed there, the values that this node got later are left out.
 */
export async function withVarsNow(tx: Tx, stack: Stack, id: number, stillOn?: string): Promise<number> {
  await loadRevisions(tx.db, stack, [id]);
  const revision = revisionOf(stack, id);
  const now = await valuesNow(tx.db, stack, revision.names);
  const [before, after] = [resolver(revision.values), resolver(now)];
  const hasFailed = ({ name, node_id }: VarValue): boolean =>
    stillOn !== undefined && ["", stillOn].includes(node_id) && before(stillOn, name) !== after(stillOn, name);
  const values = [...now.filter((row) => !hasFailed(row)), ...revision.values.filter(hasFailed)];
  const [had, has] = [revision.values, values].map((rows) => rows.map(canonicalJson).sort().join());
  return had === has ? id : addRevision(tx, stack, { ...revision, values });
}

/** The id of the revision that `good` stands for. One is made for a bundle of which the node's past has none. */
export async function revisionFor(tx: Tx, stack: Stack, good: Good): Promise<number> {
  if ("revision" in good) return good.revision;
  const bundle = await tx.db
    .selectFrom("bundles")
    .select("manifest")
    .where((eb) => eb.and({ env_id: stack.envId, stack: stack.name, sha: good.sha }))
    .executeTakeFirst();
  const content = await revisionNow(tx.db, stack, good.sha, bundle && JSON.parse(bundle.manifest));
  const isSame = ({ sha, published, values }: Revision): boolean =>
    sha === content.sha && published === 0 && JSON.stringify(values) === JSON.stringify(content.values);
  return [...stack.revisions.values()].find(isSame)?.id ?? addRevision(tx, stack, content);
}

/** The values that these vars have now, for any stack. */
export async function readVars(db: Db, envId: string, names: readonly string[]): Promise<VarValue[]> {
  const values: VarValue[] = [];
  for (const batch of batches(names)) {
    const rows = await db
      .selectFrom("vars as v")
      .leftJoin("limited_values as l", (on) =>
        on
          .onRef("l.env_id", "=", "v.env_id")
          .onRef("l.stack", "=", "v.stack")
          .onRef("l.place", "=", "v.node_id")
          .onRef("l.name", "=", "v.name")
          .on("l.kind", "=", "var"),
      )
      .select(["v.stack", "v.node_id", "v.name", "v.value", "v.kept", "v.unset", "l.kind"])
      .where("v.env_id", "=", envId)
      .where("v.name", "in", batch)
      .orderBy("v.name")
      .orderBy("v.stack")
      .orderBy("v.node_id")
      .execute();
    for (const { stack, node_id, name, value, kept, unset, kind } of rows) {
      values.push({
        stack,
        node_id,
        name,
        value: unset ? null : value,
        ...(kept && { kept: true }),
        ...(kind && { limited: true }),
      });
    }
  }
  return values;
}
