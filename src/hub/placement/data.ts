import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { Move } from "../../placement/ledger.ts";
import type { Evidence } from "../../placement/sightings.ts";
import type { StackStatus } from "../../protocol/tenancy.ts";
import type { Db } from "../store/transaction.ts";

/** A move carries no data. The old node's answer counts, and for one that is fenced, its last check-in. */
export async function refuseLeavingData(db: Db, envId: string, move: Move, { sightings }: Evidence): Promise<void> {
  const { service: stack, from, to } = move;
  const row = await db
    .selectFrom("node_stacks")
    .select("status")
    .where((eb) => eb.and({ env_id: envId, node_id: from, stack }))
    .executeTakeFirst();
  const status: StackStatus | null = JSON.parse(row?.status ?? "null");
  const answer = sightings.find(({ node, service }) => node === from && service === stack);
  const data = (answer && "state" in answer ? answer.state.data : undefined) ?? status?.data;
  const places = data?.filter(({ shared }) => !shared).map(({ service, target }) => `${service} at ${target}`);
  if (places ? places.length === 0 : !status) return;
  const has = places
    ? `has data on node ${from} (${someOf(places)})`
    : `may have data on node ${from}, whose agent does not say`;
  throw new Failure("DATA_MOVED", `${stack} ${has}. A move does not carry it to node ${to}.`, {
    remedy: `If you copy it yourself, or can do without it, run \`tugd placement move ${stack} --to ${to} --env ${envId} --without-data\`.`,
  });
}
