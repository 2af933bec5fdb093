// The pins that a stack's nodes have, beside what the registries last said of their tags.
import type { Pins } from "../../protocol/images.ts";
import type { TagAnswer } from "../../protocol/routes/node-images.ts";
import type { ImagePolicy } from "../../protocol/rules.ts";
import { fixedIn, readPins } from "../reconcile/pins.ts";
import type { Revision } from "../reconcile/revision.ts";
import type { Rules } from "../reconcile/spec.ts";
import type { Stack } from "../reconcile/stack.ts";
import { loadRevisions } from "../reconcile/stored-revisions.ts";
import type { Db } from "../store/transaction.ts";

export interface Seen {
  /** By the id of the pins that a node had when it asked. An answer may be older than later pins, so it is not theirs. */
  readonly checks?: Readonly<
    Record<number, { readonly at: number; readonly tags: Readonly<Record<string, TagAnswer>> }>
  >;
  /** As `tag@digest`: the updates that have been told of, and those that failed or were taken back. */
  readonly told?: readonly string[];
  readonly failed?: readonly string[];
  /** A registry has asked for no questions until then. */
  readonly quiet_until?: number;
}

/** A revision that nodes are to run, with its pins. */
export interface PinSet {
  readonly id: number;
  readonly revision: Revision;
  readonly pins: Pins;
  readonly policy: ImagePolicy;
  readonly isSigned: boolean;
  /** It is on its way to some node, in place of an earlier one. */
  readonly isPending: boolean;
}

export async function setsOf(
  db: Db,
  stack: Pick<Stack, "envId" | "name" | "revisions">,
  rules: Rules | undefined,
): Promise<PinSet[]> {
  const rows = await db
    .selectFrom("node_specs as a")
    .leftJoin("applied_releases as r", (on) =>
      on
        .onRef("r.node_id", "=", "a.node_id")
        .onRef("r.stack", "=", "a.stack")
        .onRef("r.generation", "=", "a.generation"),
    )
    .leftJoin("bundles as b", (on) => on.onRef("b.env_id", "=", "a.env_id").onRef("b.sha", "=", "a.sha"))
    .select((eb) => [
      "a.revision",
      "b.signed",
      // A rollback to it is a later command than the one that made it, and a new node has no past.
      eb.fn
        .min<number | null>(
          eb
            .case()
            .when(eb.and([eb("r.sha", "is", null), eb("a.past", "!=", "[]")]))
            .then(eb.ref("a.issued"))
            .end(),
        )
        .as("awaited"),
    ])
    .where((eb) => eb.and({ "a.env_id": stack.envId, "a.stack": stack.name, "a.action": "apply" }))
    .groupBy(["a.revision", "b.signed"])
    .orderBy("a.revision")
    .execute();
  await loadRevisions(
    db,
    stack,
    rows.flatMap(({ revision }) => revision ?? []),
  );
  const sets: PinSet[] = [];
  for (const row of rows) {
    const revision = stack.revisions.get(row.revision ?? 0);
    if (revision?.images === undefined) continue;
    sets.push({
      id: revision.images,
      revision,
      pins: await readPins(db, stack, revision),
      policy: rules?.images ?? revision.imagePolicy ?? "notify",
      isSigned: row.signed === 1,
      isPending: row.awaited !== null && Number(row.awaited) === revision.published,
    });
  }
  return sets;
}

/** A tag that means another image now. */
export interface Update {
  readonly tag: string;
  /** `tag@digest`. */
  readonly key: string;
  readonly digest: string;
  readonly hasFailed: boolean;
  /** Why the hub does not take it by itself, and what does. Absent if it does take it. */
  readonly remedy: string | undefined;
}

export function updatesOf({ id, pins, policy, isSigned }: PinSet, { checks, failed }: Seen): Update[] {
  return Object.entries(fixedIn(pins)).flatMap(([tag, pin]) => {
    const digest = checks?.[id]?.tags[tag]?.digest;
    if (!digest || digest === pin.digest) return [];
    const key = `${tag}@${digest}`;
    const hasFailed = failed?.includes(key) ?? false;
    const take = "`tugd refresh --pull` takes it.";
    const remedies = [
      pin.kept === "policy" && "Its `pull_policy` keeps the image that a node has.",
      hasFailed && `It failed or was rolled back, and is not tried again. ${take}`,
      pin.kept === "data" && `Only services with data use it, so it is kept. ${take}`,
      policy !== "auto" && take,
      isSigned && `The bundle is signed, so the hub leaves it as it is. ${take}`,
    ];
    return { tag, key, digest, hasFailed, remedy: remedies.find((remedy) => remedy !== false) };
  });
}
