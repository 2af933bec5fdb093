import { isFailure } from "../../core/failure.ts";
import { type OperatorCaller, sees } from "../auth/caller.ts";
import { type NodeCells, readFleet } from "../fleet/reading.ts";
import type { Hub } from "../hub.ts";
import type { Reservation } from "../placement/rules/state.ts";
import { readPlacement } from "../placement/stored-state.ts";
import { latestRollouts } from "../rollouts/latest.ts";
import { summaryOf } from "../rollouts/status.ts";
import { type RunFacts, readRunFacts } from "./runs.ts";

export interface EnvFacts {
  readonly env: string;
  readonly nodes: readonly NodeCells[];
  /** Unknown when the environment's placement data is damaged. */
  readonly reservations: readonly Reservation[] | undefined;
}

export interface StackFacts {
  readonly env: string;
  readonly stack: string;
  readonly counters: Readonly<Record<string, number>>;
  readonly rolloutState: string | undefined;
}

export interface Facts {
  readonly now: number;
  readonly envs: readonly EnvFacts[];
  /** Those that were published. */
  readonly stacks: readonly StackFacts[];
  readonly runs: readonly RunFacts[];
  /** Absent unless the hub backs itself up. */
  readonly hubBackup: { readonly good_at: number | null; readonly failure: string | null } | undefined;
}

export async function readFacts(hub: Hub, caller: OperatorCaller): Promise<Facts> {
  const fleet = (await readFleet(hub, caller)).nodes.filter(({ node }) => node.state !== "revoked");
  const envs: EnvFacts[] = [];
  for (const { env_id: env } of await hub.db.selectFrom("environments").select("env_id").orderBy("env_id").execute()) {
    if (!sees(caller, env)) continue;
    const stored = await readPlacement(hub.db, env).catch((error: unknown) => {
      if (!isFailure(error, "AUTHORITY_DAMAGED")) throw error;
    });
    const reservations = stored?.reservations.filter(({ service }) => sees(caller, env, service));
    envs.push({ env, nodes: fleet.filter(({ node }) => node.env_id === env), reservations });
  }
  const stacks = (await readStacks(hub)).filter(({ env, stack }) => sees(caller, env, stack));
  const runs = (await readRunFacts(hub)).filter(({ env, stack }) => sees(caller, env, stack));
  const hubBackup = hub.settings.backup && (await hub.db.selectFrom("hub_backup").selectAll().executeTakeFirst());
  return { now: hub.clock.now(), envs, stacks, runs, hubBackup };
}

async function readStacks(hub: Hub): Promise<StackFacts[]> {
  const counters = new Map<string, Record<string, number>>();
  for (const row of await hub.db.selectFrom("counters").selectAll().execute()) {
    counters.set(keyOf(row), { ...counters.get(keyOf(row)), [row.name]: row.value });
  }
  const states = await rolloutStates(hub);
  const rows = await hub.db
    .selectFrom("stacks")
    .select(["env_id", "stack"])
    .orderBy("env_id")
    .orderBy("stack")
    .execute();
  return rows.map((row) => ({
    env: row.env_id,
    stack: row.stack,
    counters: counters.get(keyOf(row)) ?? {},
    rolloutState: states.get(keyOf(row)),
  }));
}

/** A halt counts while nodes still go back. */
async function rolloutStates({ db }: Hub): Promise<Map<string, string>> {
  return new Map((await latestRollouts(db)).map((row) => [keyOf(row), row.outcome ?? summaryOf(row).state]));
}

function keyOf({ env_id, stack }: { env_id: string; stack: string }): string {
  return `${env_id}/${stack}`;
}
