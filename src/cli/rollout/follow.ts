import { formatAge, MAX_TIMER_MS } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { systemClock as clock } from "../../platform/clock.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import type { NodeStackView } from "../../protocol/fleet.ts";
import type { RolloutNode, RolloutStatus } from "../../protocol/rollouts/operator.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { rolloutApi } from "../../protocol/routes/rollouts.ts";
import { STEPS } from "../../protocol/status.ts";
import { commandLog, type JsonFlag, print } from "../command.ts";
import { untilAnswered } from "../operator/connect.ts";
import { byNodes, causeRemedy, type NodeStep, type ProgressDisplay, progressDisplay } from "../operator/progress.ts";
import { statusLine } from "../terminal.ts";
import { type ShownRollout, showStatus } from "./show.ts";

/** Short, because a node going offline signals nothing. */
const POLL_S = 5;
const REPLY_MS = 30_000;
/** Keeps a large, busy rollout from being read again for every report. */
const PAUSE_MS = 200;
const PAUSE_MS_PER_NODE = 1;
const RETRY_MS = 1000;
/** For what is only added to the result. */
const EXTRA_MS = 5000;
const PENDING_NAMED = 20;

type Views = ReadonlyMap<string, NodeStackView>;

/** Shows each node's progress until the rollout ends, prints its status with `extra`, and fails unless it completed. */
export async function waitForRollout(
  hub: OperatorClient,
  id: string,
  flags: JsonFlag & { readonly timeoutMs: number; readonly timeout?: string | undefined },
  extra: object = {},
): Promise<void> {
  const { status, failure } = await followRollout(hub, id, flags);
  const shown = await withRunning(hub, status);
  print(
    flags,
    { ok: !failure, code: failure?.code, ...extra, ...shown },
    showStatus(shown, clock.now(), { troubleOnly: true }),
  );
  if (failure) throw failure;
}

/** The same, with no result printed. */
export async function followRollout(
  hub: OperatorClient,
  id: string,
  flags: { readonly timeoutMs: number; readonly timeout?: string | undefined },
): Promise<{ status: RolloutStatus; failure: Failure | undefined }> {
  const display = progressDisplay(commandLog(), statusLine(), clock.elapsed);
  let waitedMs = 0;
  let status: RolloutStatus;
  // A lockstep that has begun to switch ends by its own deadline, which allows for a slow start.
  do {
    status = await follow(hub, id, flags.timeoutMs, display).finally(display.end);
    waitedMs += flags.timeoutMs;
  } while (flags.timeout === undefined && status.state === "active" && status.deadline_at);
  const failure = await failureOf(hub, status, waitedMs);
  for (const note of byNodes(status.nodes.filter(({ state }) => state === "healthy"))) commandLog().warn(`On ${note}`);
  return { status, failure };
}

/** A rollout's record says how it went for each node. This adds what runs there now, if the hub can be asked. */
export async function withRunning(hub: OperatorClient, status: RolloutStatus): Promise<ShownRollout> {
  if (status.version) return status;
  const params = { env: status.env_id, stack: status.stack };
  const page = await hub.call(fleetApi.progress, { params, timeoutMs: EXTRA_MS }).catch(() => undefined);
  const views = byNode(page?.nodes ?? []);
  return { ...status, nodes: status.nodes.map((node) => ({ ...node, running: views.get(node.node_id)?.running })) };
}

function byNode(views: readonly NodeStackView[]): Views {
  return new Map(views.map((view) => [view.node_id, view]));
}

async function failureOf(hub: OperatorClient, status: RolloutStatus, timeoutMs: number): Promise<Failure | undefined> {
  const { id, state, detail } = status;
  if (state === "completed") return undefined;
  if (status.ended_at || state === "reverting") {
    const failed = status.nodes.find((node) => node.state === "failed");
    const remedy = failed && (await remedyFor(hub, failed.node_id, status));
    return new Failure("ROLLOUT_FAILED", `Rollout ${id} did not complete. ${detail}`, { remedy });
  }
  const pending = status.nodes.filter(({ state }) => ["queued", "waiting", "certified"].includes(state));
  const names =
    someOf(
      pending.map((node) => node.node_id),
      PENDING_NAMED,
    ) || "no node";
  return new Failure(
    "WAIT_TIMEOUT",
    [
      `Rollout ${id} is still ${state} after ${formatAge(timeoutMs)}. Pending: ${names}.`,
      ...byNodes(pending.filter(({ detail }) => detail.startsWith("Waits for"))),
    ].join("\n  "),
    {
      remedy: `It goes on without this command. See \`tugd rollout status ${id}\`.`,
    },
  );
}

async function remedyFor(hub: OperatorClient, node: string, status: RolloutStatus): Promise<string | undefined> {
  if (!status.version) return causeRemedy(node, await causeOn(hub, node, status));
  return `On ${node}, \`journalctl -t tugd\` has what both versions logged.`;
}

/** From the node's reports, for its last attempt is by now the way back. */
async function causeOn(hub: OperatorClient, node: string, { stack, sha }: RolloutStatus): Promise<string | undefined> {
  const shown = await hub.call(fleetApi.showNode, { params: { node }, timeoutMs: EXTRA_MS }).catch(() => undefined);
  const own = shown?.reports.filter((report) => report.stack === stack && (!sha || report.sha === sha));
  const report = own?.find(({ result }) => result === "failed");
  return report?.cause || report?.log_tail;
}

/** The rollout says when it is over. The stack's status, which is followed beside it, only adds the nodes' steps. */
async function follow(
  hub: OperatorClient,
  id: string,
  timeoutMs: number,
  display: ProgressDisplay,
): Promise<RolloutStatus> {
  const signal = AbortSignal.timeout(Math.min(timeoutMs, MAX_TIMER_MS));
  const look = (after?: string, until?: AbortSignal): Promise<RolloutStatus> =>
    hub.call(rolloutApi.status, {
      params: { id },
      query: { after, wait_s: POLL_S },
      timeoutMs: REPLY_MS,
      signal: until,
    });
  let status = (await untilAnswered(() => look(undefined, signal), signal)) ?? (await look());
  if (status.ended_at) return status;
  let views: Views = new Map();
  const show = (): void => display.show(status.nodes.map((node) => stepOf(node, views.get(node.node_id))));
  const over = new AbortController();
  void followStack(hub, status, over.signal, (latest) => {
    views = latest;
    show();
  });
  try {
    while (!status.ended_at) {
      const { cursor } = status;
      display.say(`Rollout ${id}`, `${status.state}. ${status.detail}`);
      show();
      await clock.sleep(PAUSE_MS);
      const next = await untilAnswered(() => look(cursor, signal), signal);
      if (!next) break;
      status = next;
    }
    show();
    return status;
  } finally {
    over.abort();
  }
}

async function followStack(
  hub: OperatorClient,
  { env_id: env, stack, version }: RolloutStatus,
  signal: AbortSignal,
  onViews: (views: Views) => void,
): Promise<void> {
  // An upgrade has no stack, and its own status tells each node's step.
  if (version) return;
  for (let cursor: string | undefined; !signal.aborted; ) {
    const input = { params: { env, stack }, query: { cursor, wait_s: POLL_S }, signal };
    // The rollout's own poll tells of a hub that is away.
    const page = await hub.call(fleetApi.progress, input).catch(() => undefined);
    cursor = page?.cursor;
    if (page && !signal.aborted) onViews(byNode(page.nodes));
    await clock.sleep(page ? page.nodes.length * PAUSE_MS_PER_NODE : RETRY_MS, signal).catch(() => undefined);
  }
}

function stepOf({ node_id, state, detail }: RolloutNode, view: NodeStackView | undefined): NodeStep {
  const attempt = view?.online && ["waiting", "certified", "returning"].includes(state) ? view.attempt : null;
  if (attempt?.state === "working" && attempt.step) return { node_id, word: attempt.step, detail: attempt.detail };
  // The rollout and the node's view are polled apart, so the rollout may be the one that names the step.
  if (state === "waiting" && STEPS.some((step) => step === detail)) return { node_id, word: detail, detail: "" };
  return { node_id, word: state, detail };
}
