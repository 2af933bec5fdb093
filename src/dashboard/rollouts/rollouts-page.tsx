import type { VNode } from "preact";
import type { RolloutSummary } from "../../protocol/rollouts/operator.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Answer, Heading } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, Reason, StackLink } from "../parts/text.tsx";
import { href, type PageProps } from "../place.ts";
import { RolloutPage } from "./rollout-page.tsx";

export function RolloutsPage({ params: [id] }: PageProps): VNode {
  return id ? <RolloutPage id={id} /> : <Rollouts />;
}

function Rollouts(): VNode {
  const live = useLive((signal) => get("/v1/rollouts", { query: { limit: 100 }, signal }), []);
  return (
    <>
      <Heading title="Rollouts" />
      <Answer live={live}>{({ rollouts }) => <RolloutTable rollouts={rollouts} />}</Answer>
    </>
  );
}

export function RolloutTable({ rollouts }: { rollouts: readonly RolloutSummary[] }): VNode {
  return (
    <Table
      header={["Rollout", "State", "Stack", "Environment", "Kind", "By", "Began", "Detail"]}
      items={rollouts}
      keyOf={({ id }) => id}
      row={(each) => [
        <a href={href(["rollouts", each.id])}>{each.id}</a>,
        <Badge state={each.state} />,
        <StackLink env={each.env_id} stack={each.stack} />,
        each.env_id,
        each.kind,
        each.actor,
        <Age at={each.created_at} />,
        <Reason detail={each.detail} />,
      ]}
      none={
        <>
          There are no rollouts. Start one with <code>tugd publish --waves</code> or <code>--lockstep</code>.
        </>
      }
    />
  );
}
