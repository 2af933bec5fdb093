// An operator's end of a task: from the request, through the wait for the node, to the end of the stream.
import { formatAge } from "../../core/duration.ts";
import { Failure, isFailure, messageOf } from "../../core/failure.ts";
import { type Channel, channelPair, forward, onAbort } from "../../platform/channel.ts";
import { takeTask, taskApi } from "../../protocol/routes/tasks.ts";
import {
  CHANGING_TASKS,
  endWith,
  inputSchema,
  readMessage,
  readsBackups,
  type Start,
  type Task,
  taskRequestSchema,
  tell,
} from "../../protocol/tasks.ts";
import type { OperatorCaller } from "../auth/caller.ts";
import { bearerOf, requireStillAllowed } from "../auth/tokens.ts";
import { isBrowserStream } from "../http/browser-streams.ts";
import { unforeseen } from "../http/dispatch.ts";
import { parseInput, parseJson } from "../http/input.ts";
import { route, StreamReply } from "../http/route.ts";
import { type Hub, type Module, perHub } from "../hub.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { topics } from "../store/bus.ts";
import { findNode } from "../store/lookup.ts";
import type { Tx } from "../store/transaction.ts";
import { describeTask } from "./describe.ts";
import { runErrand } from "./errand.ts";
import { endOldLoans, loanFor } from "./loan.ts";
import { meetCaller, meetNode } from "./meeting.ts";
import { previewRoute } from "./preview.ts";
import { reachableNode, requireFresh, requireRights } from "./rights.ts";

const ANSWER_MS = 30_000;
const DAEMON_TAKES_MS = 30_000;
/** The packaged timer waits up to 75 s, whatever `interval_s` says, and a tick may be at work for a while. */
const TIMER_SLACK_MS = 120_000;
const RECHECK_MS = 5000;
const LOAN_LOOK_MS = 60_000;
const HOUR_MS = 3_600_000;
const TIMEOUT_MS: Record<Task["kind"], number> = {
  status: 120_000,
  top: 120_000,
  doctor: 120_000,
  "snapshot-list": 120_000,
  "snapshot-measure": 120_000,
  "snapshot-create": 24 * HOUR_MS,
  "snapshot-delete": HOUR_MS,
  restart: HOUR_MS,
  pause: HOUR_MS,
  resume: HOUR_MS,
  logs: 24 * HOUR_MS,
  exec: 24 * HOUR_MS,
  run: 24 * HOUR_MS,
  "backup-create": 24 * HOUR_MS,
  "backup-verify": 24 * HOUR_MS,
  "backup-list": HOUR_MS,
  "backup-open": HOUR_MS,
};

interface Session {
  readonly hub: Hub;
  readonly caller: OperatorCaller;
  readonly token: string;
  readonly node: NodeRow;
  /** What the route allowed. */
  readonly kind: string;
  readonly stack: string | undefined;
  readonly isPage: boolean;
  readonly channel: Channel;
}

/** The streams that still use the database. */
const openOf = perHub(() => new Set<Promise<void>>());

export function stream(hub: Hub, serve: (channel: Channel) => Promise<void>): StreamReply {
  return new StreamReply((channel) => {
    if (hub.stopping.aborted) return channel.close();
    const served = serve(channel).catch((error: unknown) => {
      hub.log.warn(`A task's stream failed: ${messageOf(error)}`);
      channel.close();
    });
    openOf(hub).add(served);
    void served.then(() => openOf(hub).delete(served));
  });
}

async function serveCaller(session: Session): Promise<void> {
  const { hub, channel } = session;
  const over = new AbortController();
  const end = (failure?: Failure): void => {
    if (over.signal.aborted) return;
    over.abort();
    if (failure) void tell(channel, endWith(failure));
    channel.close();
  };
  onAbort(channel.closed, () => end());
  const stopListening = onAbort(hub.stopping, () => end(new Failure("HUB_UNAVAILABLE", "The hub is stopping.")));
  const fail = (error: unknown): void => end(isFailure(error) ? error : unforeseen(error, "A task", hub.log));
  const watching = watchAccess(session, over.signal).catch(fail);
  await runTask(session, over.signal, end).then(() => end(), fail);
  stopListening();
  await watching;
}

async function runTask(session: Session, signal: AbortSignal, end: (failure: Failure) => void): Promise<void> {
  const { hub, caller, node, channel } = session;
  const { node_id: nodeId, env_id: envId } = node;
  const answer = async (): Promise<string> => {
    const answered = new AbortController();
    hub.clock.sleep(ANSWER_MS, answered.signal).then(channel.close, () => undefined);
    const frame = await channel.receive();
    answered.abort();
    return typeof frame === "string" ? frame : "";
  };
  const first = await answer();
  const { nodes, ...request } = parseInput(taskRequestSchema, parseJson(first), "task", first.length);
  const { task, timeout_s, ...conditions } = request;
  const stack = "stack" in task ? task.stack : undefined;
  if (task.kind !== session.kind || stack !== session.stack)
    throw new Failure("INPUT_INVALID", "The task is not the one that its route names.");
  if (nodes) return seeThrough(session, [...new Set(nodes)], request);
  const lent = readsBackups(task) ? await loanFor(hub, caller, node, task.stack) : undefined;
  if (!lent) await requireRights(hub, caller, node, task);

  const takeWithinMs = timeToTakeMs(node);
  const timeoutMs = timeout_s === undefined ? takeWithinMs + TIMEOUT_MS[task.kind] : timeout_s * 1000;
  let hasBegun = false;
  hub.clock.sleep(timeoutMs, signal).then(
    () => end(timeIsUp(nodeId, timeoutMs, hasBegun)),
    () => undefined,
  );
  const onOffered = (): void => {
    if (intervalOf(node) !== undefined)
      void tell(channel, { type: "note", text: "It runs on a timer, and takes this at its next tick." });
  };

  const event = {
    actor: caller.name,
    kind: "task.requested",
    envId,
    nodeId,
    stack,
    detail: describeTask(task),
  } as const;
  // A stack's page asks for what a viewer may read by itself, whenever it opens.
  const isNews = !session.isPage || taskApi[task.kind].access.role !== "viewer";
  const admit = (tx: Tx): Promise<void> => requireFresh(tx, node, stack, conditions);
  await meetNode(
    hub,
    { nodeId, takeWithinMs, timeoutMs, event: isNews ? event : undefined, admit, onOffered, lent: lent?.paths },
    signal,
    async (other) => {
      if (signal.aborted) return;
      if (!other) return end(notTaken(nodeId, takeWithinMs));
      onAbort(signal, other.close);
      // A connection can look open long after its laptop was shut.
      await tell(channel, { type: "ready" });
      if (readMessage(inputSchema, await answer())?.type !== "go" || signal.aborted) return;
      const start: Start = {
        task,
        actor: caller.name,
        privileged: caller.privileged,
        stacks: [...caller.stacks],
        loan: lent?.loan,
      };
      hasBegun = true;
      await other.send(JSON.stringify(start));
      void forward(channel, other);
      await forward(other, channel);
      end(new Failure("NODE_UNAVAILABLE", `The stream from ${nodeId} broke off before the task had ended.`));
    },
  );
}

function seeThrough(session: Session, nodes: readonly string[], request: { readonly task: Task }): Promise<void> {
  const { hub, caller, channel, stack } = session;
  const { task } = request;
  if (!CHANGING_TASKS.some((kind) => kind === task.kind))
    throw new Failure("INPUT_INVALID", `Only these tasks take \`nodes\`: ${CHANGING_TASKS.join(", ")}.`);
  const envId = session.node.env_id;
  const open = async (nodeId: string): Promise<Channel> => {
    const node = await reachableNode(hub, caller, envId, nodeId);
    const [own, served] = channelPair();
    void stream(hub, (inner) => serveCaller({ ...session, node, channel: inner })).serve(served);
    await own.send(JSON.stringify(request));
    return own;
  };
  return runErrand({ hub, task, nodes, channel, about: { actor: caller.name, envId, stack }, open });
}

function intervalOf({ host }: NodeRow): number | undefined {
  return JSON.parse(host ?? "{}").interval_s;
}

export function timeToTakeMs(node: NodeRow): number {
  const intervalS = intervalOf(node);
  return intervalS === undefined ? DAEMON_TAKES_MS : Math.min(intervalS * 1000 + TIMER_SLACK_MS, HOUR_MS);
}

function notRun(nodeId: string, waitedMs: number): string {
  return `${nodeId} did not take the task within ${formatAge(waitedMs)}, so it was not run, and will not be.`;
}

/** Whether it has begun decides whether it is safe to ask again. */
function timeIsUp(nodeId: string, timeoutMs: number, hasBegun: boolean): Failure {
  const fact = hasBegun
    ? `The task began on ${nodeId}, but did not end within ${formatAge(timeoutMs)}.`
    : notRun(nodeId, timeoutMs);
  return new Failure("WAIT_TIMEOUT", fact, { remedy: "Give it longer with --timeout." });
}

export function notTaken(nodeId: string, waitedMs: number): Failure {
  return new Failure("NODE_UNAVAILABLE", notRun(nodeId, waitedMs), {
    remedy: "Check that its agent runs, and that each proxy between it and the hub passes WebSockets.",
  });
}

/** Throws once the caller's token or the node is no longer good. */
async function watchAccess({ hub, token, caller, node }: Session, signal: AbortSignal): Promise<void> {
  const check = async (): Promise<void> => {
    await requireStillAllowed(hub, token, caller);
    if ((await findNode(hub.db, node.node_id))?.revoked_at !== null)
      throw new Failure("FORBIDDEN", `${node.node_id} was revoked.`);
  };
  // A database that is away for a moment has revoked nothing, and must not cut a long dump short.
  const read = (): Promise<void> => check().catch((error) => (isFailure(error) ? Promise.reject(error) : undefined));
  while (!signal.aborted) await hub.bus.poll(topics.revoked, { timeoutMs: RECHECK_MS, signal }, read, () => false);
}

const callerRoutes = Object.entries(taskApi).map(([kind, contract]) =>
  route(contract, async ({ hub, caller, params, query, request }) => {
    const node = await reachableNode(hub, caller, params.env, query.node);
    const isPage = isBrowserStream(contract, request);
    const session = { hub, caller, token: bearerOf(request) ?? "", node, kind, stack: params.stack, isPage };
    return stream(hub, (channel) => serveCaller({ ...session, channel }));
  }),
);

const nodeRoute = route(takeTask, async ({ hub, caller, params }) =>
  stream(hub, (channel) => meetCaller(hub, caller.nodeId, params.id, channel)),
);

export const tasksModule: Module = {
  routes: [...callerRoutes, previewRoute, nodeRoute],
  async start(hub) {
    // What a hub that died had lent must not stay lent.
    hub.every("Ending loans", { pauseMs: LOAN_LOOK_MS, topic: topics.tasks }, () => endOldLoans(hub));
  },
  stop: async (hub) => void (await Promise.all(openOf(hub))),
};
