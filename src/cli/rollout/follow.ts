import { formatAge, MAX_TIMER_MS } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { systemClock as clock } from "../../platform/clock.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import type { RolloutStatus } from "../../protocol/rollouts/operator.ts";
import { rolloutApi } from "../../protocol/routes/rollouts.ts";
import { commandLog, type JsonFlag, print } from "../command.ts";
import { untilAnswered } from "../operator/connect.ts";
import { notesOf } from "../operator/format.ts";
import { type StatusLine, statusLine } from "../terminal.ts";
import { showStatus } from "./show.ts";

/** Short, because a node going offline signals nothing. */
const POLL_S = 5;
const REPLY_MS = 30_000;
/** Keeps a large, busy rollout from being read again for every report. */
const PAUSE_MS = 200;

/** Shows each node's progress until the rollout ends, prints its status with `extra`, and fails unless it completed. */
export async function waitForRollout(
  hub: OperatorClient,
  id: string,
  flags: JsonFlag & { readonly timeoutMs: number; readonly timeout?: string | undefined },
  extra: object = {},
): Promise<void> {
  const line = statusLine();
  const tell = teller();
  let waitedMs = 0;
  let status: RolloutStatus;
  // A lockstep that has begun to switch ends by its own deadline, which allows for a slow start.
  do {
    status = await follow(hub, id, flags.timeoutMs, line, tell).finally(line.clear);
    waitedMs += flags.timeoutMs;
  } while (flags.timeout === undefined && status.state === "active" && status.deadline_at);
  const failure = failureOf(status, waitedMs);
  for (const note of notesOf(status.nodes.filter(({ state }) => state === "healthy"))) commandLog().warn(note);
  const verdict = { ok: !failure, code: failure?.code };
  print(flags, { ...verdict, ...extra, ...status }, showStatus(status, clock.now()));
  if (failure) throw failure;
}

function failureOf(status: RolloutStatus, timeoutMs: number): Failure | undefined {
  const { id, state, detail } = status;
  if (state === "completed") return undefined;
  if (status.ended_at || state === "reverting")
    return new Failure("ROLLOUT_FAILED", `Rollout ${id} did not complete. ${detail}`);
  const pending = status.nodes.filter(({ state }) => ["queued", "waiting", "certified"].includes(state));
  const names = pending.map((node) => node.node_id).join(", ") || "no node";
  return new Failure(
    "WAIT_TIMEOUT",
    `Rollout ${id} is still ${state} after ${formatAge(timeoutMs)}. Pending: ${names}.`,
    {
      remedy: `It goes on without this command. See \`tugd rollout status ${id}\`.`,
    },
  );
}

async function follow(
  hub: OperatorClient,
  id: string,
  timeoutMs: number,
  line: StatusLine,
  tell: ReturnType<typeof teller>,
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
  while (!status.ended_at) {
    const { cursor, nodes } = status;
    line.clear();
    tell(`Rollout ${id}`, `${status.state}. ${status.detail}`);
    for (const { node_id, state, detail } of nodes) tell(`  ${node_id}`, detail ? `${state} (${detail})` : state);
    line.show(tally(nodes));
    await clock.sleep(PAUSE_MS);
    const next = await untilAnswered(() => look(cursor, signal), signal);
    if (!next) break;
    status = next;
  }
  return status;
}

function tally(nodes: RolloutStatus["nodes"]): string {
  const states = [...new Set(nodes.map(({ state }) => state))].sort();
  return states.map((state) => `${nodes.filter((node) => node.state === state).length} ${state}`).join(", ");
}

/** Logs a subject's line when it differs from its last. */
function teller(): (subject: string, text: string) => void {
  const log = commandLog();
  const told = new Map<string, string>();
  return (subject, text) => {
    if (told.get(subject) !== text) log.info(`${subject}: ${text}`);
    told.set(subject, text);
  };
}
