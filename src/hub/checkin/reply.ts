import { PINS_FEATURE } from "../../bundle/features.ts";
import { sha256 } from "../../core/canonical-json.ts";
import type { Checkin, CheckinReply, StackStatus } from "../../protocol/checkin.ts";
import { isOpen, MOVES_FEATURE } from "../../protocol/move.ts";
import type { Wait } from "../../protocol/rules.ts";
import { type Hold, type NodeSpec, SPECS_FEATURE, type SpecsReply, WAITS_FEATURE } from "../../protocol/spec.ts";
import { limitsFor } from "../auth/limits.ts";
import type { Hub } from "../hub.ts";
import type { Terms } from "../reconcile/desired.ts";
import { dataStillAsked } from "../reconcile/incoming.ts";
import { afterReview } from "../reconcile/review-gate.ts";
import { AGENT, settingsOf } from "../rollouts/records.ts";
import { awaitsPaths, restatePaths } from "../secrets/outside-access.ts";
import { DEFAULT_KV_MOUNT } from "../secrets/settings.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { attemptAt, hadData, readStatus } from "../status/status.ts";
import { tasksFor } from "../tasks/meeting.ts";
import { hasGates, waitJudge } from "../waits.ts";
import { documentedReply, isCarriedOut } from "./documented-reply.ts";
import { pinsOf, rolloutsOf, specRowsOf } from "./hot-queries.ts";
import { upgradeSpecOf } from "./upgrade.ts";

type SpecRow = Awaited<ReturnType<typeof specRowsOf>>[number];
type Membership = Awaited<ReturnType<typeof rolloutsOf>>[number];

const storedFor = afterReview(async (hub, nodeId: string) => {
  const rows = await specRowsOf(hub, nodeId);
  return [rows, rows[0]?.some_rollout === null ? [] : await rolloutsOf(hub, nodeId)] as const;
});

/** What the hub tells a node, in the form that its agent reads. What it has to wait for is added to `waits`. */
export async function replyFor(
  hub: Hub,
  node: NodeRow,
  checkin: Checkin,
  waits: Wait[] = [],
): Promise<SpecsReply | CheckinReply> {
  const statuses = new Map(checkin.stacks.map((status) => [status.name, status]));
  const [rows = [], rollouts = []] = (await storedFor(hub, node.node_id)) ?? [];
  const specs = await specsOf(hub, node, checkin, rows, rollouts, statuses, waits);

  // Before the node hears of a deploy, so that the token it has reads the new secrets and it needs no lease.
  const deploys = specs.some((spec) => spec.revision && !isCarriedOut(spec, statuses.get(spec.stack)));
  if (deploys || awaitsPaths(hub, node.node_id)) await restatePaths(hub, node.node_id, "always");

  const vault = { mount: hub.settings.vault?.outside?.kvMount ?? DEFAULT_KV_MOUNT };
  const waves = rollouts.filter(({ kind, wave, step }) => kind === "waves" && wave <= step);
  // The end of a bake changes the cursor, which ends a long poll and so draws a fresh check-in.
  const probe = waves.flatMap(({ id, stage, since }) => (stage === "attest" ? `${id}@${since}` : [])).join();
  const baking = waves.filter((rollout) => settingsOf(rollout).bake_ms).map(({ stack }) => stack);
  const agents = waves.find(({ stack }) => stack === AGENT);
  const upgrade = agents && (await upgradeSpecOf(hub, agents, checkin, waits));
  const reply: SpecsReply | CheckinReply = checkin.host.supports?.includes(SPECS_FEATURE)
    ? { specs, vault, tasks: await tasksFor(hub, node.node_id), upgrade, cursor: "" }
    : documentedReply({ specs, vault, cursor: "" }, statuses, { baking, probe });
  reply.cursor = sha256(JSON.stringify(reply) + probe).slice(0, 32);
  return reply;
}

async function specsOf(
  hub: Hub,
  node: NodeRow,
  checkin: Checkin,
  rows: readonly SpecRow[],
  rollouts: readonly Membership[],
  statuses: ReadonlyMap<string, StackStatus>,
  waits: Wait[],
): Promise<NodeSpec[]> {
  const specs: NodeSpec[] = [];
  for (const row of rows) {
    if (row.released_generation !== null && row.named <= row.released_generation) continue;
    const terms: Terms = JSON.parse(row.terms);
    const spec = specOf(row, terms, hub.settings.publicUrl);
    if (isOpen(spec.move)) {
      if (!checkin.host.supports?.includes(MOVES_FEATURE)) continue;
      // What the old node runs stays as it is, also if it has yet to try a failed revision again.
      if (spec.move.role === "from") spec.revision = null;
      else spec.holds.push({ kind: "move" });
    } else if (row.hold === "draining") continue;
    else if (row.hold === "placement") spec.holds.push({ kind: "placement" });
    if (row.hold === "lockstep") {
      const lockstep = rollouts.find(
        ({ stack, sha, generation }) => stack === row.stack && sha === row.sha && generation <= row.generation,
      );
      // It has stopped between the two reads, and its release must not go out unheld.
      if (!lockstep) continue;
      spec.holds.push(lockstepHold(lockstep));
    }
    if (spec.revision && spec.revision !== "absent") {
      const isNew = !isCarriedOut(spec, statuses.get(row.stack));
      const limits = await limitsFor(hub, node, checkin, row as SpecRow & { sha: string }, isNew);
      if (limits === "withheld") continue;
      spec.revision.limits = limits;
      if (isNew && terms.images !== undefined && checkin.host.supports?.includes(PINS_FEATURE)) {
        const [stored] = await pinsOf(hub, node.env_id, row.stack, String(terms.images));
        spec.revision.pins = JSON.parse(stored?.pins ?? "{}");
      }
      // A lockstep passes its gates as a whole, at its clearance.
      if (isNew && hasGates(terms) && row.hold !== "lockstep")
        waits.push(...(await addGates(hub, { node, checkin, rows }, row, terms, spec)));
    }
    specs.push(spec);
  }
  for (const rollout of rollouts.filter(({ witness }) => witness)) {
    const [{ stack }, hold] = [rollout, lockstepHold(rollout)];
    const own = specs.find((spec) => spec.stack === stack);
    if (own) own.holds.push(hold);
    else specs.push({ stack, generation: null, revision: null, holds: [hold], frozen: false });
  }
  return specs;
}

/** An agent that knows no waits is not told of the revision until it may deploy it. */
async function addGates(
  hub: Hub,
  { node, checkin: { host }, rows }: { node: NodeRow; checkin: Checkin; rows: readonly SpecRow[] },
  { stack, generation, assigned_at: givenAt }: SpecRow,
  terms: Terms,
  spec: NodeSpec,
): Promise<Wait[]> {
  const knowsWaits = host.supports?.includes(WAITS_FEATURE) === true;
  const isHere = (need: string): boolean =>
    rows.some((row) => row.stack === need && row.sha && row.hold !== "placement");
  const byNode = knowsWaits ? terms.needs?.filter(isHere) : undefined;
  const place = { envId: node.env_id, nodeId: node.node_id, timezone: host.timezone };
  const wait = await waitJudge(hub, hub.db)({ ...place, stack, generation, givenAt, terms }, byNode);
  if (knowsWaits) Object.assign(spec, { wait, needs: byNode, windowed: terms.window && true });
  else if (wait) spec.revision = null;
  return wait ? [wait] : [];
}

// Each object is written out: adding to a spread copy is many times slower, and every check-in comes here.
function specOf(row: SpecRow, terms: Terms, publicUrl: string): NodeSpec {
  const { stack, generation, sha } = row;
  const frozen = row.frozen === 1;
  const status = readStatus(row.status);
  if (sha === null) {
    // Said only until it is done: whatever is started under that name later is not the hub's to stop or purge.
    const done = attemptAt(row, status)?.state === "succeeded";
    return {
      stack,
      generation,
      revision: done ? null : "absent",
      volumes: terms.volumes,
      holds: [],
      frozen,
      move: terms.move,
    };
  }
  const data = dataStillAsked(terms.data, row.proven_generation);
  return {
    stack,
    generation,
    revision: {
      sha,
      bundle_url: `${publicUrl}/v1/agent/bundles/${sha}`,
      vars: JSON.parse(row.vars),
      allow_rollback: terms.allow_rollback ?? false,
      published: terms.published,
      pull: terms.pull,
      retained: terms.retained,
      limits: undefined,
      pins: undefined,
    },
    holds: [],
    frozen,
    refreshed: terms.refreshed,
    several_nodes: row.several_nodes === 1,
    restore_backup: data?.restore_backup,
    restore_snapshot: data?.restore_snapshot,
    lead: row.lead_since === null ? undefined : { since: row.lead_since },
    accept_loss: row.accepted_loss ?? undefined,
    had_data: hadData(status),
    check_images: row.check_images ?? undefined,
    move: terms.move,
  };
}

function lockstepHold(rollout: Membership): Hold {
  return {
    kind: "lockstep",
    operation: rollout.id,
    sha: rollout.sha ?? "",
    plan_revision: settingsOf(rollout).plan_revision ?? 0,
    round: rollout.step,
    stage: rollout.stage,
    boot_id: rollout.boot_id ?? "",
    runtime_id: rollout.runtime_id,
    witness: rollout.witness === 1,
  };
}
