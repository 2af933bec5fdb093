// Who changed a stack and how that went, and the difference between any two of those changes.
import type { ComponentChildren, VNode } from "preact";
import { shortSha } from "../../core/text.ts";
import type { History } from "../../protocol/fleet.ts";
import { ActionButton } from "../actions/button.tsx";
import { rollBack } from "../actions/orders.ts";
import { paramsOf, STACK, type Subject, totalOf } from "../actions/subject.ts";
import { get, unlessFound } from "../data/api.ts";
import { type Live, useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Answer, Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, CommitText, NodeLink, Quiet, Reason, Sha } from "../parts/text.tsx";
import { href, setQuery } from "../place.ts";
import { Difference } from "./difference.tsx";
import { type TabProps, tabHref } from "./tab.ts";

type Change = History["changes"][number];

const LATEST = 5;
/** From here on, counting how each change went is real work for the hub. */
const MANY_NODES = 200;

function useHistory(subject: Subject): Live<Pick<History, "changes">> {
  const params = paramsOf(subject);
  const load = (signal: AbortSignal) => get(`${STACK}/history`, { params, signal }).catch(unlessFound({ changes: [] }));
  return useLive(load, [params, subject.version], {
    keep: true,
    everyMs: totalOf(subject) < MANY_NODES ? 2000 : 15_000,
  });
}

export function LatestChanges({ subject }: { subject: Subject }): VNode {
  return (
    <Section title="History">
      <Answer live={useHistory(subject)}>
        {({ changes }) => (
          <>
            <Changes subject={subject} changes={changes} most={LATEST} />
            <p class="note">
              {changes.length > LATEST && <a href={tabHref(subject, "history")}>See the whole history</a>}
            </p>
          </>
        )}
      </Answer>
    </Section>
  );
}

export function HistoryTab({ subject, query }: TabProps): VNode {
  const { env, stack } = subject;
  return (
    <Answer live={useHistory(subject)}>
      {({ changes }) => {
        const comparable = changes.filter(isComparable);
        const to = Number(query.to) || comparable[0]?.generation;
        const from = Number(query.from) || comparable.find(({ generation }) => generation < (to ?? 0))?.generation;
        const choose = (name: "from" | "to", label: string, chosen: number): VNode => (
          <select
            aria-label={label}
            value={chosen}
            onInput={(event) => setQuery({ from: `${from}`, to: `${to}`, [name]: event.currentTarget.value })}
          >
            {comparable.map(({ generation, kind, sha, commit }) => (
              <option key={generation} value={generation}>
                {`${label} ${generation}: ${kind} ${shortSha(sha ?? "")} ${commit?.subject.slice(0, 40) ?? ""}`}
              </option>
            ))}
          </select>
        );
        return (
          <>
            {from && to && (
              <Section title="Difference">
                <div class="filters">
                  {choose("from", "From", from)}
                  {choose("to", "To", to)}
                </div>
                <Difference {...{ env, stack, from, to }} />
              </Section>
            )}
            <Section title="History">
              <Changes subject={subject} changes={changes} />
              <p class="note chips">
                <a href={href(["rollouts"], { env, stack })}>Its rollouts</a> ·{" "}
                <a href={href(["events"], { env, stack })}>Its events</a>
              </p>
            </Section>
          </>
        );
      }}
    </Answer>
  );
}

/** A node that joins gets what others have already. */
function isComparable({ sha, kind }: Change): boolean {
  return sha !== null && kind !== "join";
}

function Changes({ subject, changes, most }: { subject: Subject; changes: readonly Change[]; most?: number }): VNode {
  const ordered = new Set(subject.nodes.map(({ desired_sha }) => desired_sha));
  const actionsOf = (change: Change): ComponentChildren => {
    const { generation, sha, succeeded } = change;
    const before = isComparable(change) && changes.find((one) => one.generation < generation && isComparable(one));
    const isWayBack = sha && succeeded > 0 && (ordered.size > 1 || !ordered.has(sha));
    return (
      (before || isWayBack) && (
        <span class="chips row-actions">
          {before && (
            <a
              href={tabHref(subject, "history", { from: `${before.generation}`, to: `${generation}` })}
              onClick={() => scrollTo(0, 0)}
            >
              What changed
            </a>
          )}
          {isWayBack && <ActionButton action={rollBack(subject, sha)} inRow />}
        </span>
      )
    );
  };
  return (
    <Table
      header={["Generation", "Change", "Bundle", "By", "When", "Outcome", "Actions"]}
      items={changes.slice(0, most)}
      keyOf={({ generation }) => generation}
      row={(change) => [...cellsOf(change), actionsOf(change)]}
      none="It was never published through the hub."
    />
  );
}

function cellsOf(change: Change): ComponentChildren[] {
  const { succeeded, failed, failures, rollout_id, back, node_count } = change;
  const silent = node_count - succeeded - failed;
  return [
    change.generation,
    <>
      {change.kind}{" "}
      {rollout_id && (
        <a href={href(["rollouts", rollout_id])}>
          <Badge state={change.outcome ?? "running"} />
        </a>
      )}
    </>,
    <>
      <Sha sha={change.sha} />
      <CommitText commit={change.commit} />
    </>,
    <span class="name">{change.actor}</span>,
    <Age at={change.at} />,
    <>
      <span class="chips">
        {failed > 0 && <Badge state="failed">{failed} failed</Badge>}
        {succeeded > 0 && <Badge state="done">{succeeded} succeeded</Badge>}
        {silent > 0 && <Quiet>{silent} with no result</Quiet>}
        {back && <Quiet>{`${back.succeeded} of ${back.node_count} back`}</Quiet>}
      </span>
      {failures.map(({ node_id, code, detail }) => (
        <div key={node_id} class="failure">
          <NodeLink node={node_id} />
          <Reason code={code} detail={detail} />
        </div>
      ))}
    </>,
  ];
}
