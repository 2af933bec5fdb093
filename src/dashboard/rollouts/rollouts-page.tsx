import type { VNode } from "preact";
import type { RolloutSummary } from "../../protocol/rollouts/operator.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Answer, Heading } from "../parts/page.tsx";
import { PageLink, Pager } from "../parts/pager.tsx";
import { Table } from "../parts/table.tsx";
import { Age, Quiet, Reason, StackLink } from "../parts/text.tsx";
import { href, type PageProps, type Query } from "../place.ts";
import { RolloutPage } from "./rollout-page.tsx";

export function RolloutsPage({ params: [id], query }: PageProps): VNode {
  return id ? <RolloutPage id={id} /> : <Rollouts query={query} />;
}

const PER_PAGE = 100;

function Rollouts({ query: { env, stack, page: asked } }: { query: Query }): VNode {
  const page = Math.max(1, Number.parseInt(asked ?? "", 10) || 1);
  // One more than is shown tells whether there is another page.
  const query = { env, stack, limit: PER_PAGE + 1, offset: (page - 1) * PER_PAGE };
  const live = useLive((signal) => get("/v1/rollouts", { query, signal }), [query], { keep: true });
  const only = [stack && `of ${stack}`, env && `in ${env}`].filter(Boolean).join(" ");
  return (
    <>
      <Heading title="Rollouts">
        <Quiet>{only || "Those under way, then the newest"}</Quiet>
        {only && <a href={href(["rollouts"])}>Show all</a>}
      </Heading>
      <Answer live={live}>
        {({ rollouts }) => (
          <div data-paged>
            <RolloutTable rollouts={rollouts.slice(0, PER_PAGE)} />
            <Pager>
              {page > 1 && <PageLink to={{ page: page - 1 }}>Newer</PageLink>}
              {rollouts.length > PER_PAGE && <PageLink to={{ page: page + 1 }}>Older</PageLink>}
            </Pager>
          </div>
        )}
      </Answer>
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
        each.version ? `tugd ${each.version}` : <StackLink env={each.env_id} stack={each.stack} />,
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
