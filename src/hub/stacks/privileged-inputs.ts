import { type Manifest, manifestSchema } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import type { StackCall } from "./change.ts";
import { shasInUse } from "./prune.ts";

/**
 * A var or a secret can name an image, so changing one that a privileged bundle `reads` is as good as publishing that
 * bundle. That holds for bundles which only later nodes will get, and for those that a rollback would bring back.
 */
export async function refusePrivilegedInput(
  { hub, tx, caller, envId }: Omit<StackCall, "stack">,
  reads: (manifest: Manifest) => boolean,
): Promise<void> {
  if (caller.privileged) return;
  const bundles = await tx.db.selectFrom("bundles").select(["sha", "manifest"]).where("env_id", "=", envId).execute();
  const readers = bundles
    .map(({ sha, manifest }) => ({ sha, manifest: manifestSchema.parse(JSON.parse(manifest)) }))
    .filter(({ manifest }) => manifest.allow_privileged && reads(manifest));
  if (readers.length === 0) return;
  const inUse = await shasInUse(hub, tx, envId);
  const stack = readers.find(({ sha }) => inUse.has(sha))?.manifest.stack;
  if (stack === undefined) return;
  throw new Failure(
    "FORBIDDEN",
    `${stack} has \`allow_privileged\` and reads this value, so the token ${caller.name} may not change it.`,
    { remedy: "Use a token that was made with `tugd token create --privileged`." },
  );
}
