// What `tugd outdated` shows.
import { byCodePoint } from "../../core/canonical-json.ts";
import type { Pin } from "../../protocol/images.ts";
import { IMAGE_STATES, type ImageView } from "../../protocol/routes/images.ts";
import { readPins } from "../reconcile/pins.ts";
import type { Revision } from "../reconcile/revision.ts";
import { isUpdate } from "../reconcile/revision.ts";
import type { Rules } from "../reconcile/spec.ts";
import { loadRevisions } from "../reconcile/stored-revisions.ts";
import type { Db } from "../store/transaction.ts";
import { type PinSet, type Seen, setsOf, updatesOf } from "./sets.ts";
import { readWatch, type StackKey } from "./watch.ts";

const UNPINNED: Record<NonNullable<Pin["unpinned"]>, string> = {
  built: "Each node builds it.",
  local: "It was built or loaded on the node.",
  shipped: "It came through the hub, and changes only with a publish.",
  unresolved: "No node could ask its registry, so each has the image that was present.",
};

type Row = Omit<ImageView, "env_id" | "stack">;

export async function imageViews(db: Db, key: StackKey, rules: Rules | undefined): Promise<ImageView[]> {
  const stack = { envId: key.env_id, name: key.stack, revisions: new Map<number, Revision>() };
  const seen: Seen = JSON.parse((await readWatch(db, key))?.seen ?? "{}");
  const sets = await setsOf(db, stack, rules);
  const rows = new Map<string, Row>();
  for (const set of sets) {
    const { revision, isPending } = set;
    const follows = isPending && isUpdate(revision) ? revision.follows : undefined;
    if (follows) await loadRevisions(db, stack, [follows]);
    const before = await readPins(db, stack, stack.revisions.get(follows ?? 0) ?? {});
    for (const row of rowsOf(set, seen)) {
      const digest = before[row.image]?.digest ?? row.digest;
      const coming = {
        digest,
        latest: row.digest,
        state: "updating",
        detail: "`tugd fleet` shows how far it is.",
      } as const;
      // Nodes that a rollout has not reached have the set before, whose row this takes the place of.
      rows.set(`${row.image} ${digest}`, digest === row.digest ? row : { ...row, ...coming });
    }
  }
  return [...rows.values()].map((row) => ({ env_id: key.env_id, stack: key.stack, ...row }));
}

function rowsOf(set: PinSet, seen: Seen): Row[] {
  const check = seen.checks?.[set.id];
  const updates = updatesOf(set, seen);
  return Object.entries(set.pins).flatMap(([image, { digest = null, unpinned = "unresolved", carried }]): Row | [] => {
    const answer = check?.tags[image];
    const row = { image, digest, latest: answer?.digest ?? null, checked_at: (answer && check?.at) ?? null };
    if (!digest) return { ...row, state: unpinned === "shipped" ? unpinned : "unpinned", detail: UNPINNED[unpinned] };
    // The release no longer has that tag.
    if (carried || (check && !answer)) return [];
    const update = updates.find(({ tag }) => tag === image);
    if (update)
      return {
        ...row,
        state: update.hasFailed ? "failed" : "outdated",
        detail: update.remedy ?? "The hub takes it as soon as it can.",
      };
    if (answer?.digest) return { ...row, state: "current", detail: "" };
    const unasked = set.policy === "off" ? "The stack has `images: off`." : "Its registry has not been asked since.";
    return { ...row, state: "unknown", detail: answer?.reason ?? unasked };
  });
}

export function byUrgency(a: ImageView, b: ImageView): number {
  const placeOf = ({ env_id, stack, image }: ImageView): string => `${env_id} ${stack} ${image}`;
  return IMAGE_STATES.indexOf(a.state) - IMAGE_STATES.indexOf(b.state) || byCodePoint(placeOf(a), placeOf(b));
}
