// What no cell of the grid can show.
import type { VNode } from "preact";
import { someOf } from "../../core/text.ts";
import type { Grid } from "../../protocol/grid.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge, toneOf } from "../parts/badge.tsx";
import { Age, count, Quiet, Reason } from "../parts/text.tsx";
import { href } from "../place.ts";

const ROLLOUTS_SHOWN = 5;

/** The nodes of a halted rollout are healthy again, so only this tells that they lack its release. */
export function Notices({ grid: { warnings, rollouts } }: { grid: Grid }): VNode {
  return (
    <>
      {warnings.map((warning) => (
        <div key={warning} role="alert" class="notice bad">
          <Reason detail={warning} />
        </div>
      ))}
      {rollouts.slice(0, ROLLOUTS_SHOWN).map(({ id, state, stack, env_id, detail, created_at, ended_at }) => (
        <div key={id} class={`notice ${toneOf(state)}`}>
          <Badge state={state} />
          <a href={href(["rollouts", id])}>{`Rollout of ${stack} in ${env_id}`}</a>
          <Reason detail={detail} />
          <Quiet>
            <Age at={ended_at ?? created_at} />
          </Quiet>
        </div>
      ))}
      {rollouts.length > ROLLOUTS_SHOWN && (
        <div class="notice idle">
          <a href={href(["rollouts"])}>And {count(rollouts.length - ROLLOUTS_SHOWN, "more rollout")}</a>
        </div>
      )}
    </>
  );
}

/** Hosts that came by an invite. They are no nodes until they are approved. */
export function WaitingHosts({ env }: { env: string | undefined }): VNode | null {
  const live = useLive((signal) => get("/v1/pending-nodes", { query: { env }, signal }), [env], { everyMs: 10_000 });
  const names = live.data?.pending.map(({ node_id }) => node_id) ?? [];
  if (names.length === 0) return null;
  return (
    <div class="notice warn">
      <Badge state="waiting" />
      <Reason detail={`Not approved yet: ${someOf(names)}. Admit a host with \`tugd node approve NODE\`.`} />
    </div>
  );
}
