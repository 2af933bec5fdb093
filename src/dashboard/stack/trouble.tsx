// What has failed, with its cause and the actions that may mend it. Nodes that fail alike share a card.
import type { VNode } from "preact";
import { shortSha } from "../../core/text.ts";
import { failuresOf, isIll } from "../../protocol/standing.ts";
import { ActionButton } from "../actions/button.tsx";
import { rollBack } from "../actions/orders.ts";
import type { Subject } from "../actions/subject.ts";
import { restart } from "../actions/tasks.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { LogTail } from "../parts/log.tsx";
import { Age, NodeLink, Quiet, Reason } from "../parts/text.tsx";
import { tabHref, type View } from "./tab.ts";

const CARDS_SHOWN = 3;
const NAMES_SHOWN = 3;

export function Trouble({ subject }: { subject: Subject }): VNode | null {
  const groups = new Map<string, [View, ...View[]]>();
  for (const view of subject.nodes.filter((one) => one.state === "failed" || (isIll(one) && one.state !== "paused"))) {
    const key = `${view.code} ${view.attempt?.sha} ${view.running_sha} ${isIll(view)}`;
    if (!groups.get(key)?.push(view)) groups.set(key, [view]);
  }
  if (groups.size === 0) return null;
  return (
    <section aria-label="Failures">
      {[...groups].slice(0, CARDS_SHOWN).map(([key, views]) => (
        <Fault key={key} subject={subject} views={views} />
      ))}
    </section>
  );
}

function Fault({ subject, views }: { subject: Subject; views: [View, ...View[]] }): VNode {
  const [view] = views;
  const { node_id: node, attempt, running } = view;
  const load = (signal: AbortSignal) =>
    get("/v1/nodes/:node", { params: { node }, query: { stack: subject.stack, logs: "failures" }, signal });
  const { data } = useLive(load, [node, attempt?.at, running?.since], { everyMs: 5000, aside: true, keep: true });
  const { report, illness } = failuresOf(view, data?.reports ?? []);
  const failed = attempt?.state === "failed" && attempt.generation === view.generation ? attempt : undefined;
  const told = failed ? report : illness;
  const log = failed?.cause || told?.cause || told?.log_tail;
  const since = failed?.at ?? running?.since;
  const { code, detail } = failed ?? (running?.health === "unhealthy" ? running : view);
  const isServing = running?.health === "healthy";
  const alone = { ...subject, node: views.length === 1 ? node : undefined };
  return (
    <div class="card step fault">
      <div class="heading">
        <Badge state={failed ? "failed" : "unhealthy"} />
        <h2>
          {failed
            ? `${failed.sha ? `The deploy of ${shortSha(failed.sha)}` : "Taking it down"} failed on `
            : "It is unhealthy on "}
          {views
            .slice(0, NAMES_SHOWN)
            .map(({ node_id }, at) => [at > 0 && ", ", <NodeLink key={node_id} node={node_id} />])}
          {views.length > NAMES_SHOWN && " and others"}
        </h2>
        {since && (
          <Quiet>
            <Age at={since} />
          </Quiet>
        )}
      </div>
      <Reason code={code} detail={detail} />
      {log && <LogTail label={`The last lines on ${node}`} text={log} />}
      <p>{adviceFor(view, failed !== undefined)}</p>
      <div class="buttons">
        {!failed && <ActionButton action={restart(alone)} isPrimary />}
        <ActionButton action={rollBack(subject)} isPrimary={failed !== undefined && !isServing} />
        <a class="button" href={tabHref(alone, "logs")}>
          Read the logs
        </a>
      </div>
    </div>
  );
}

function adviceFor({ running }: View, hasFailed: boolean): string {
  if (!hasFailed) return "Restart it, or roll back if this began with the last change.";
  if (!running) return "Nothing runs there. Mend the cause and publish again, or roll back.";
  const fact = `${shortSha(running.sha)} runs there, and its health is ${running.health}.`;
  if (running.health !== "healthy") return `${fact} Roll back, or mend the cause and publish again.`;
  return `${shortSha(running.sha)} still runs there, and is healthy. Mend the cause and publish again, or roll back to withdraw the change.`;
}
