// How one stack stands on one node, as cells of a table. Every word in it is the hub's, which `tugd fleet` prints too.
import type { ComponentChildren } from "preact";
import type { NodeStackView } from "../../protocol/fleet.ts";
import { Badge } from "../parts/badge.tsx";
import { LogTail } from "../parts/log.tsx";
import { Age, CommitText, Quiet, Reason, Sha } from "../parts/text.tsx";

export const STANDING = ["State", "Running", "Last attempt", "Assigned", "Since", "Detail"];

export function standing(view: NodeStackView): ComponentChildren[] {
  const rotated = view.secrets_pending.length > 0 ? ` Waiting for a refresh: ${view.secrets_pending.join(", ")}.` : "";
  const { running, attempt } = view;
  return [
    <>
      <Badge state={view.state} /> {view.frozen && <Badge state="frozen" />}
    </>,
    running ? (
      <>
        <Sha sha={running.sha} /> <Badge state={running.health} />
        <CommitText commit={view.commit} />
      </>
    ) : (
      <Quiet>nothing</Quiet>
    ),
    attempt ? (
      <>
        {attempt.sha ? <Sha sha={attempt.sha} /> : "down"} <Badge state={attempt.state} /> {attempt.step}
      </>
    ) : (
      <Quiet>–</Quiet>
    ),
    <Sha sha={view.desired_sha} />,
    view.since === null ? <Quiet>–</Quiet> : <Age at={view.since} />,
    <>
      <Reason code={view.code} detail={view.detail + rotated} />
      {running?.health === "unhealthy" && !view.detail.includes(running.detail) && (
        <Reason code={running.code} detail={running.detail} />
      )}
      {attempt?.cause && <LogTail label="Cause" text={attempt.cause} />}
    </>,
  ];
}
