// The actions that are tasks. The hub sees them through, so they do not depend on the page.
import type { ChangingTask } from "../../protocol/tasks.ts";
import { get, isFinal } from "../data/api.ts";
import { openTask } from "../streams/task.ts";
import { type Action, byNodes, type Line, type Outcome, type Outlook, type Running, type Values } from "./action.ts";
import { nameOf, paramsOf, STACK, type Subject, whereField } from "./subject.ts";

const OUT_OF_TOUCH =
  "This page has lost touch with it. The hub goes on unless it has stopped, and the stack's page shows how it ended.";

async function taskOutlook(
  subject: Subject,
  task: ChangingTask,
  { node }: Values,
  signal: AbortSignal,
): Promise<Outlook> {
  const { stack: _, ...asked } = task;
  const query = { ...asked, nodes: node, if_version: subject.version };
  const { nodes } = await get(`${STACK}/task-preview`, { params: paramsOf(subject), query, signal });
  const reached = nodes.flatMap(({ node_id, refusal }) => (refusal ? [] : node_id));
  const lines = byNodes(
    nodes.map(({ node_id, effect = "", refusal }) => ({
      node: node_id,
      state: refusal && "skipped",
      text: refusal ? `${refusal.detail} ${refusal.remedy ?? ""}` : effect,
    })),
  );
  if (task.kind === "restart" && reached.length > 1)
    lines.push({ text: "One node at a time. It stops at the first that does not come back healthy." });
  // randomUUID is missing where the page came over plain HTTP.
  const once = crypto.getRandomValues(new Uint32Array(4)).join("-");
  return {
    lines,
    run: reached.length > 0 ? (running) => runOn(subject, reached, { task, once }, running) : undefined,
  };
}

async function runOn(
  { env, version: if_version }: Subject,
  nodes: readonly string[],
  { task, once }: { task: ChangingTask; once: string },
  { signal, tell }: Running,
): Promise<Outcome> {
  const states = new Map<string, Line>(nodes.map((node) => [node, { state: "queued", text: "" }]));
  const lines = (): Line[] => byNodes([...states].map(([node, line]) => ({ node, ...line })));
  const { result, send } = openTask(
    { env, node: nodes[0] ?? "" },
    { task, once, if_version, nodes: [...nodes] },
    {
      signal,
      onOutput(output) {
        if (output.type !== "progress") return;
        const { node, state, text, log } = output;
        states.set(node, { state, text, log });
        tell(lines(), () => send({ type: "stop" }));
      },
    },
  );
  await result.catch((error: unknown) => {
    const open = [...states].filter(([, { state }]) => state === "queued" || state === "working");
    if (isFinal(error) || [...states.values()].every(({ state }) => state === "queued")) throw error;
    for (const [node] of open) states.set(node, { state: "unknown", text: OUT_OF_TOUCH });
  });
  return { lines: lines() };
}

function taskAction(subject: Subject, label: string, title: string, taskOf: (values: Values) => ChangingTask): Action {
  return {
    label,
    title,
    route: `GET ${STACK}/tasks/${taskOf({}).kind}`,
    fields: [whereField(subject, subject.node)],
    rehearse: (values, signal) => taskOutlook(subject, taskOf(values), values, signal),
  };
}

export function servicesOf({ nodes }: Pick<Subject, "nodes">): string[] {
  return [
    ...new Set(nodes.flatMap(({ containers }) => containers ?? []).flatMap(({ service }) => service || [])),
  ].sort();
}

export function restart(subject: Subject, only?: string): Action {
  const { stack } = subject;
  const title = only ? `Restart ${only} of ${stack}` : `Restart ${nameOf(subject)}`;
  const action = taskAction(subject, "Restart", title, ({ service }) => ({
    kind: "restart",
    stack,
    service: only ?? (service || undefined),
  }));
  const choices = [
    ["", "Every service"] as const,
    ...servicesOf(subject).map((name) => [name, `Only ${name}`] as const),
  ];
  return {
    ...action,
    fields: [...(action.fields ?? []), !only && choices.length > 2 && { name: "service", label: "What", choices }],
  };
}

export function pause(subject: Subject): Action {
  const { stack } = subject;
  const action = taskAction(subject, "Pause", `Pause ${nameOf(subject)}`, ({ stop }) => ({
    kind: "pause",
    stack,
    stop: Boolean(stop),
  }));
  return {
    ...action,
    fields: [...(action.fields ?? []), { name: "stop", label: "Also stop its containers", kind: "tick" }],
  };
}

export function resume(subject: Subject): Action {
  return taskAction(subject, "Resume", `Resume ${nameOf(subject)}`, () => ({ kind: "resume", stack: subject.stack }));
}

export function takeSnapshot(subject: Subject): Action {
  return taskAction(subject, "Take a snapshot", `Take a snapshot of ${nameOf(subject)}`, () => ({
    kind: "snapshot-create",
    stack: subject.stack,
  }));
}

function withBackup({ has_backup, published, stack }: Subject, action: Action): Action {
  return { ...action, obstacle: published && !has_backup && `${stack} has no \`backup\` in its tugd.yaml.` };
}

export function backUp(subject: Subject): Action {
  return withBackup(
    subject,
    taskAction(subject, "Back up", `Back up ${nameOf(subject)}`, () => ({
      kind: "backup-create",
      stack: subject.stack,
    })),
  );
}

export function proveBackup(subject: Subject): Action {
  return withBackup(
    subject,
    taskAction(subject, "Prove the backup", `Prove the latest backup of ${nameOf(subject)}`, () => ({
      kind: "backup-verify",
      stack: subject.stack,
    })),
  );
}
