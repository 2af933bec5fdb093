// Asks this host, or the nodes of --env, for their snapshots, and finds those that a command means.
import { formatAge } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { shortSha, someOf } from "../../core/text.ts";
import { utc } from "../../protocol/runs.ts";
import {
  type ListedSnapshot,
  type SnapshotList,
  snapshotIdSchema,
  snapshotListSchema,
} from "../../protocol/snapshots.ts";
import { snapshotsToUndo } from "../../protocol/undo-snapshots.ts";
import { commandLog } from "../command.ts";
import { type Answer, askAll } from "../tasks/each.ts";
import type { TaskFlags } from "../tasks/open.ts";
import { usage } from "../usage.ts";

/** `node_id` is null for this host. */
export type Found = ListedSnapshot & { readonly node_id: string | null };

type Listing = SnapshotList & Pick<Found, "node_id">;

/** A node keeps them when the stack is down there. */
export function askForLists(flags: TaskFlags, stack: string): Promise<Answer<SnapshotList>[]> {
  return askAll(flags, { kind: "snapshot-list", stack }, snapshotListSchema, ({ state }) => state !== "released");
}

export function snapshotsIn(answers: readonly Answer<SnapshotList>[]): Found[] {
  return answers.flatMap(({ nodeId, result }) => result?.snapshots.map((one) => ({ ...one, node_id: nodeId })) ?? []);
}

export function describe({ id, node_id, age_ms, taken_at, sha }: Found): string {
  const release = sha ? `with the release ${shortSha(sha)}` : "while no release ran";
  return `The snapshot ${id}${node_id ? ` on ${node_id}` : ""} is ${formatAge(age_ms)} old: it was taken at ${utc(taken_at)}, ${release}.`;
}

function listHint({ env }: TaskFlags, stack: string): string {
  return `\`tugd snapshot list ${stack}${env ? ` --env ${env}` : ""}\``;
}

/** A node that does not answer may have the one that is meant. */
function answered(answers: readonly Answer<SnapshotList>[]): Listing[] {
  return answers.map(({ nodeId, result, failure }) => {
    if (result) return { ...result, node_id: nodeId };
    if (!failure || nodeId === null || answers.length === 1) throw failure;
    throw new Failure(failure.code, `${nodeId} did not list its snapshots: ${failure.message}`, {
      remedy: "Nothing was changed. Name the nodes that you mean with --node.",
    });
  });
}

export async function findById(flags: TaskFlags, stack: string, id: string): Promise<Found> {
  const see = `See ${listHint(flags, stack)}.`;
  if (!snapshotIdSchema.safeParse(id).success) throw usage(`${JSON.stringify(id)} is not a snapshot's id.`, see);
  const answers = await askForLists(flags, stack);
  const having = snapshotsIn(answers).filter((one) => one.id === id);
  const [found, other] = having;
  if (found && !other) return found;
  if (other) {
    const nodes = someOf(having.flatMap(({ node_id }) => node_id ?? []));
    throw usage(`${nodes} each have a snapshot ${id}.`, "Name one of them with --node.");
  }
  answered(answers);
  throw new Failure("NOT_FOUND", `${stack} has no snapshot ${id}.`, { remedy: see });
}

/** Of each node, the one from before the stack's last release, or else the last that goes with the bundle `to`. */
export async function findToUndo(flags: TaskFlags, stack: string, to: string | undefined): Promise<Found[]> {
  const listings = answered(await askAll(flags, { kind: "snapshot-list", stack }, snapshotListSchema));
  const { chosen, others, lacking } = snapshotsToUndo(listings, to, flags.node !== undefined);
  if (lacking.length > 0) {
    const where = flags.env ? ` on ${someOf(lacking.flatMap(({ node_id }) => node_id ?? []))}` : "";
    const which = to === undefined ? "from before its last release" : `that goes with ${to}`;
    throw new Failure("NOT_FOUND", `${stack} has no snapshot ${which}${where}. Nothing was changed.`, {
      remedy: `${chosen.length > 0 ? "Name the nodes that have one with --node." : `\`tugd snapshot restore\` takes any from ${listHint(flags, stack)}.`}`,
    });
  }
  if (others.length > 0)
    commandLog().info(
      `Left as they are, on that code already: ${someOf(others.flatMap(({ node_id }) => node_id ?? []))}.`,
    );
  return chosen;
}
