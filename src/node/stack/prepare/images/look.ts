import { hashJson } from "../../../../core/canonical-json.ts";
import { declaredVars } from "../../next-step.ts";
import type { Target } from "../../spec.ts";
import type { TagsSeen } from "../../state/image-record.ts";
import type { Journal } from "../../state/journal.ts";
import type { Release } from "../../state/release-record.ts";

/**
 * How far a deploy goes by what tags mean now. `none`: not at all. `policy`: as far as a `pull_policy` demands.
 * `tags`: for every image but those of services with data. `pull`: for those too.
 */
export type Look = "none" | "policy" | "tags" | "pull";

type Past = Pick<Journal, "current" | "tags_seen">;

/** `running` is the current release, if it can be read. */
export function lookFor(journal: Past, target: Target, running: Release | undefined): Look {
  const { origin, published, generation, sha } = target;
  const look = target.pull ? "pull" : "tags";
  if (target.retained || published === 0) return "none";
  if (origin === "local") return look;
  if (published !== undefined)
    return isOwed(journal, published, generation) && !seenFor(journal, target) ? look : "none";

  // This server does not tell a publish from a refresh, so only another bundle is surely one.
  if (!running || running.sha !== sha) return look;
  const sameVars = hashJson(running.vars) === hashJson(declaredVars(running.manifest.vars, target.vars));
  return sameVars ? "policy" : "none";
}

/** What the publish behind this order has found already, in a deploy that had to wait or that failed. */
export function seenFor(journal: Past, { sha, published, generation, retained }: Target): TagsSeen | undefined {
  const seen = journal.tags_seen;
  if (!published || retained || seen?.sha !== sha || seen.publish !== published) return undefined;
  return isOwed(journal, published, generation) ? seen : undefined;
}

/** The order is that publish, or the node has carried out nothing since. */
function isOwed({ current }: Past, published: number, generation: number | null): boolean {
  return published === generation || published > (current?.generation ?? 0);
}
