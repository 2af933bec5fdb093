// What is not failing and still needs a look: silence, waits, a rollout, a pause, drift, newer images.
import type { ComponentChildren, VNode } from "preact";
import { isIll, runNotes, silenceOf } from "../../protocol/standing.ts";
import { byNodes } from "../actions/action.ts";
import { ActionButton } from "../actions/button.tsx";
import { bringUp, deploySecrets, freeze, updateImages } from "../actions/orders.ts";
import { SteerButtons } from "../actions/steer.tsx";
import type { Subject } from "../actions/subject.ts";
import { resume } from "../actions/tasks.ts";
import { hubNow } from "../data/clock.ts";
import { Badge, toneOf } from "../parts/badge.tsx";
import { Prose } from "../parts/text.tsx";
import { href } from "../place.ts";
import { HaltCause } from "../rollouts/cause.tsx";
import { newerOf, tabHref, useImages, type View } from "./tab.ts";

const OF_A_KIND = 3;
const OFFLINE = "The hub does not know how it stands there. Check the host, and run `tugd doctor` on it.";

interface NoticeProps {
  state: string;
  word?: string;
  subject?: ComponentChildren;
  text: string;
  children?: ComponentChildren;
}

function Notice({ state, word, subject, text, children }: NoticeProps): VNode {
  return (
    <div class={`notice ${toneOf(state)}`}>
      <Badge state={state}>{word}</Badge>
      <div class="prose">
        {subject && <b>{subject}: </b>}
        <Prose text={text} />
      </div>
      {children && <div class="buttons">{children}</div>}
    </div>
  );
}

export function Notices({ subject }: { subject: Subject }): VNode {
  const { nodes, rollout, frozen, drift, assigned } = subject;
  const newer = newerOf(useImages(subject).data);
  /** A notice for each thing that nodes have to say. */
  const each = (
    state: string,
    textOf: (view: View) => string | false,
    children?: ComponentChildren,
    word = state,
  ): VNode[] =>
    byNodes(nodes.map((view) => ({ node: view.node_id, text: textOf(view) || "" })).filter(({ text }) => text))
      .slice(0, OF_A_KIND)
      .map(({ subject: names, text }) => (
        <Notice key={`${word} ${text}`} {...{ state, word, text, children }} subject={names} />
      ));
  return (
    <section aria-label="Notices">
      {each("offline", (view) => silenceOf(view) === "offline" && view.state !== "down" && OFFLINE)}
      {each("unmanaged", (view) => silenceOf(view) === "unmanaged" && view.detail)}
      {each("unknown", (view) => view.online && view.state === "unknown" && view.detail)}
      {each("stopped", (view) => view.state === "stopped" && view.detail, <ActionButton action={resume(subject)} />)}
      {each(
        "failed",
        (view) => runNotes(hubNow(), view).join(" "),
        <a class="button" href={tabHref(subject, "data")}>
          See its runs
        </a>,
        "runs",
      )}
      {rollout && rollout.state !== "completed" && (
        <Notice
          state={rollout.state}
          subject={<a href={href(["rollouts", rollout.id])}>Rollout {rollout.id}</a>}
          text={rollout.detail || "It is under way."}
        >
          <SteerButtons rollout={rollout} />
        </Notice>
      )}
      {rollout && <HaltCause rollout={rollout} />}
      {each(
        "waiting",
        (view) => view.state === "waiting" && !isIll(view) && view.detail.replace(` on ${view.node_id}.`, " there."),
      )}
      {each(
        "paused",
        (view) => view.state === "paused" && "Nothing is deployed or repaired there.",
        <ActionButton action={resume(subject)} />,
      )}
      {each(
        "down",
        (view) => view.state === "down" && view.action === "down" && assigned.apply > 0 && "It was taken down there.",
        <ActionButton action={bringUp(subject)} />,
      )}
      {frozen && (
        <Notice state="frozen" text="It takes only a rollback, down and up.">
          <ActionButton action={freeze(subject)} />
        </Notice>
      )}
      {each(
        "waiting",
        ({ secrets_pending }) => secrets_pending.length > 0 && `New values wait for ${secrets_pending.join(", ")}.`,
        <ActionButton action={deploySecrets(subject)} />,
        "secrets",
      )}
      {drift && <Notice state="warn" word="drift" subject="Not as in Git" text={drift} />}
      {newer.length > 0 && (
        <Notice
          state="pending"
          word="images"
          text={`There is a newer image for ${[...new Set(newer.map(({ image }) => image))].join(", ")}.`}
        >
          <ActionButton action={updateImages(subject, newer)} />
        </Notice>
      )}
    </section>
  );
}
