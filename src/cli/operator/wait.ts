import { MAX_TIMER_MS } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { systemClock } from "../../platform/clock.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import type { ChangeResult } from "../../protocol/operator.ts";
import { type NodeProgress, progressOf } from "../../protocol/progress.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { commandLog } from "../command.ts";
import { statusLine } from "../terminal.ts";
import { untilAnswered } from "./connect.ts";
import { count, reason } from "./format.ts";

export interface WaitOptions {
  readonly timeoutMs: number;
  readonly allowOffline: boolean;
}

export interface Waited {
  readonly progress: readonly NodeProgress[];
  readonly failure: Failure | undefined;
}

/** Short enough to notice soon that a node has fallen silent, which wakes no poll. */
const POLL_S = 10;
/** Above this, only failures get a line of their own. */
const FEW_NODES = 20;
/** Each look makes the hub read the whole stack, so a large fleet is looked at less often. */
const PAUSE_MS_PER_NODE = 0.2;
const FAILURES_SHOWN = 10;

/** Follows a change until every node has answered it, or the time is up. */
export async function waitFor(hub: OperatorClient, change: ChangeResult, options: WaitOptions): Promise<Waited> {
  const signal = AbortSignal.timeout(Math.min(options.timeoutMs, MAX_TIMER_MS));
  const display = progressDisplay();
  let progress = change.nodes.map(
    ({ node_id }): NodeProgress => ({ node_id, outcome: "pending", state: "pending", code: null, detail: "" }),
  );
  let cursor: string | undefined;
  const look = () =>
    hub.call(fleetApi.progress, {
      params: { env: change.env_id, stack: change.stack },
      query: { cursor, wait_s: POLL_S },
      signal,
    });
  try {
    while (!isSettled(progress, options)) {
      if (cursor) await systemClock.sleep(progress.length * PAUSE_MS_PER_NODE);
      const page = await untilAnswered(look, signal);
      if (!page) break;
      cursor = page.cursor;
      progress = progressOf(change, page.nodes);
      display.show(progress);
    }
  } finally {
    display.end();
  }
  return { progress, failure: failureOf(change, progress, options) };
}

function having(progress: readonly NodeProgress[], ...outcomes: NodeProgress["outcome"][]): NodeProgress[] {
  return progress.filter((node) => outcomes.includes(node.outcome));
}

function isSettled(progress: readonly NodeProgress[], { allowOffline }: WaitOptions): boolean {
  // After a failure the outcome is certain, so a silent node is not worth waiting for.
  const waitsForOffline = !allowOffline && having(progress, "failed").length === 0;
  return having(progress, "pending").length === 0 && !(waitsForOffline && having(progress, "offline").length > 0);
}

function failureOf(
  { stack, env_id }: ChangeResult,
  progress: readonly NodeProgress[],
  options: WaitOptions,
): Failure | undefined {
  const failed = having(progress, "failed");
  if (failed.length > 0) {
    const lines = failed.slice(0, FAILURES_SHOWN).map((node) => `  ${node.node_id}: ${reason(node)}`);
    return new Failure(
      "DEPLOY_FAILED",
      [`${stack} failed on ${failed.length} of ${count(progress.length, "node")}.`, ...lines].join("\n"),
      {
        remedy: `\`tugd node show ${failed[0]?.node_id}\` has the log.`,
      },
    );
  }
  if (isSettled(progress, options)) return undefined;
  const pending = having(progress, "pending", "offline").map((node) => `${node.node_id} (${wordFor(node)})`);
  return new Failure(
    "WAIT_TIMEOUT",
    `The time is up, and ${stack} is still pending on ${someOf(pending, FEW_NODES)}.`,
    {
      remedy: `The change stands. Follow it with \`tugd fleet --env ${env_id} --stack ${stack}\`.`,
    },
  );
}

function wordFor({ outcome, state }: NodeProgress): string {
  return outcome === "offline" ? outcome : state;
}

/** A line for each node that moves on. On a terminal, the tally stays beneath them. */
function progressDisplay(): { show(progress: readonly NodeProgress[]): void; end(): void } {
  const log = commandLog();
  const status = statusLine();
  const shown = new Map<string, string>();
  const say = (key: string, line: string): void => {
    if (shown.get(key) !== line) log.info(line);
    shown.set(key, line);
  };
  return {
    end: status.clear,
    show(progress) {
      status.clear();
      for (const node of progress.length > FEW_NODES ? having(progress, "failed") : progress) {
        const why = node.outcome === "pending" && node.detail ? `: ${node.detail}` : node.code ? `: ${node.code}` : "";
        say(node.node_id, `${node.node_id}: ${wordFor(node)}${why}`);
      }
      const outcomes = ["done", "failed", "pending", "offline"] as const;
      const tally = outcomes.map((outcome) => `${having(progress, outcome).length} ${outcome}`).join(", ");
      if (status.live) status.show(tally);
      else if (progress.length > FEW_NODES) say("", tally);
    },
  };
}
