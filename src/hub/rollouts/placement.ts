import { hashJson } from "../../core/canonical-json.ts";
import { placementOf as readPlacement } from "../placement/stored-state.ts";
import type { Tx } from "../store/transaction.ts";
import type { RolloutRow } from "./tables.ts";

export interface Placement {
  readonly revision: number;
  /** Of this stack's entry alone, so that a save which leaves it alone fences nothing. null when it is not placed. */
  readonly digest: string | null;
  readonly competing: readonly string[];
}

/** What the plan means for a rollout. It holds for as long as `tx` has the environment's lock. */
export async function placementOf(tx: Tx, { env_id, stack }: Pick<RolloutRow, "env_id" | "stack">): Promise<Placement> {
  const { revision, deployment, reservations, move } = await readPlacement(tx.db, env_id, stack);
  return {
    revision,
    digest: deployment ? hashJson(deployment) : null,
    competing: [
      ...reservations.map(({ node }) => `${node} holds a reservation for ${stack}`),
      ...(move ? [`${stack} is moving from ${move.from} to ${move.to}`] : []),
    ],
  };
}
