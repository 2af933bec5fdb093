// How one stack stands on one node, as cells of a table. Every word in it is one that `tugd fleet` prints too.
import type { ComponentChildren } from "preact";
import type { NodeStackView } from "../../protocol/fleet.ts";
import { notesOf, silenceOf } from "../../protocol/standing.ts";
import { hubNow } from "../data/clock.ts";
import { Badge } from "../parts/badge.tsx";
import { Age, CommitText, Quiet, Reason, Sha } from "../parts/text.tsx";

export const STANDING = ["State", "Running", "Last attempt", "Since", "Detail"];

export function standing(view: NodeStackView): ComponentChildren[] {
  const { running, attempt } = view;
  const silence = silenceOf(view);
  const since = silence ? view.seen_at : view.since;
  const notes = notesOf(hubNow(), view).join(" ");
  return [
    <span class="chips">
      <Badge state={view.state} />
      {silence && <Badge state={silence} />}
      {view.frozen && <Badge state="frozen" />}
    </span>,
    running ? (
      <>
        <Sha sha={running.sha} /> {running.health !== view.state && <Badge state={running.health} />}
        <CommitText commit={view.commit} />
      </>
    ) : (
      <Quiet>nothing</Quiet>
    ),
    attempt && (
      <>
        {attempt.sha ? <Sha sha={attempt.sha} /> : "down"}{" "}
        {/* What a silent node last said gets no colour, since it may no longer hold. */}
        <Badge state={silence ? "old" : attempt.state}>{attempt.state}</Badge>{" "}
        {attempt.state !== "succeeded" && attempt.step}
      </>
    ),
    since !== null && <Age at={since} />,
    notes && <Reason detail={notes} />,
  ];
}
