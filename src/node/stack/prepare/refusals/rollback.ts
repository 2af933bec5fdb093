import type { Manifest } from "../../../../bundle/manifest.ts";
import { Failure } from "../../../../core/failure.ts";
import { shortSha } from "../../../../core/text.ts";
import type { Target } from "../../spec.ts";
import type { Stack } from "../../stack.ts";

/**
 * An old bundle may not understand the data that a newer one has migrated, so going back must be asked for explicitly.
 */
export function refuseRollback({ node, journal }: Stack, target: Target, manifest: Manifest): void {
  const { history, current } = journal;
  const { sha } = target;
  const latest = history.at(-1);
  if (sha === current?.sha || sha === latest || !history.includes(sha) || manifest.allow_rollback) return;
  if (target.origin === "hub" && sha === journal.hub_sha) return;

  const fact = `${shortSha(sha)} was applied before, and ${shortSha(latest ?? "")} came after it.`;
  if (!target.allowRollback) {
    throw new Failure("ROLLBACK_REFUSED", fact, { remedy: "To go back, use `tugd rollback` or --allow-rollback." });
  }
  // The hub's request is not signed, so it may not bring back just any old bundle that was.
  if (node.config.trusted_keys && sha !== history.at(-2)) {
    throw new Failure(
      "ROLLBACK_REFUSED",
      `${fact} With \`trusted_keys\`, a directive can go back by one release only.`,
      {
        remedy: "Publish it signed, with `allow_rollback: true` in tugd.yaml.",
      },
    );
  }
}
