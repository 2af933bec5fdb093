// A stack's snapshots, which its nodes list, and its backups, which its repository does.
import type { VNode } from "preact";
import { formatBytes, shortSha } from "../../core/text.ts";
import type { ListedSnapshot, SnapshotList } from "../../protocol/snapshots.ts";
import type { ListedBackup } from "../../protocol/stack-backup.ts";
import { ActionButton, useDenial } from "../actions/button.tsx";
import { restoreSnapshot } from "../actions/orders.ts";
import { STACK, type Subject, totalOf } from "../actions/subject.ts";
import { backUp, proveBackup, takeSnapshot } from "../actions/tasks.ts";
import { Empty, Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, Prose, Sha } from "../parts/text.tsx";
import { useAsked } from "../streams/asked.ts";
import { Errands, useErrands } from "./errands.tsx";
import { Runs } from "./runs.tsx";
import { NodeFilter } from "./streams.tsx";
import { focusOf, idsOf, type TabProps } from "./tab.ts";

const NODES_ASKED = 5;

export function DataTab({ subject }: TabProps): VNode {
  const errands = useErrands(subject);
  return (
    <>
      <Snapshots subject={subject} lastErrand={errands[0]?.id} />
      <Backups subject={subject} />
      <Runs subject={subject} />
      <Errands events={errands} />
    </>
  );
}

function why({ kind, before_sha, pinned, left_out }: ListedSnapshot): string {
  const before = before_sha ? `Before ${shortSha(before_sha)}${pinned ? ", which failed" : ""}.` : "On request.";
  return `${kind === "replaced" ? "What a restore or a move replaced." : before}${left_out.length > 0 ? ` It leaves out ${left_out.join(", ")}.` : ""}`;
}

/** The nodes are asked again after each deploy, and after each action that has ended. */
function Snapshots({ subject, lastErrand }: { subject: Subject; lastErrand: number | undefined }): VNode {
  const { env, stack } = subject;
  const views = focusOf(subject, NODES_ASKED, ({ state }) => state !== "released");
  const round = [
    lastErrand,
    views.map(({ online, attempt }) => `${online} ${attempt?.generation} ${attempt?.state}`).sort(),
  ];
  const lists = useAsked<SnapshotList>(env, idsOf(views), { kind: "snapshot-list", stack }, round);
  const rows = lists
    .flatMap(({ node, result, at = 0 }) =>
      (result?.snapshots ?? []).map((one) => ({ ...one, node_id: node, at: at - one.age_ms })),
    )
    .sort((a, b) => b.at - a.at);
  const isAsking = lists.some(({ result, problem }) => !result && !problem);
  return (
    <Section title="Snapshots">
      <div class="filters">
        <ActionButton action={takeSnapshot(subject)} />
        <NodeFilter
          subject={subject}
          all={totalOf(subject) > NODES_ASKED ? `The first ${NODES_ASKED} nodes` : "Every node"}
        />
      </div>
      {lists.map(
        ({ node, problem }) =>
          problem && (
            <p key={node} class="strip warn">
              <Prose text={`The snapshots on ${node} are not known. ${problem}`} />
            </p>
          ),
      )}
      {(rows.length > 0 || isAsking || lists.every(({ result }) => result)) && (
        <Table
          header={["Snapshot", "Node", "Taken", "Release", "Size", "Why", "Actions"]}
          items={rows}
          keyOf={({ node_id, id }) => `${node_id} ${id}`}
          row={(one) => [
            <code>{one.id}</code>,
            <span class="name">{one.node_id}</span>,
            <Age at={one.at} />,
            <Sha sha={one.sha} />,
            formatBytes(one.bytes),
            <div class="prose">{why(one)}</div>,
            <ActionButton action={restoreSnapshot(subject, one)} inRow />,
          ]}
          none={
            isAsking
              ? "Asking the nodes…"
              : "It has no snapshots. One is taken before a release that runs a job, or changes the image of a service with data."
          }
        />
      )}
    </Section>
  );
}

function Backups({ subject }: { subject: Subject }): VNode {
  const { env, stack, has_backup, published } = subject;
  const denial = useDenial(`GET ${STACK}/tasks/backup-list`);
  const views =
    denial || !has_backup ? [] : focusOf(subject, Infinity, ({ online, running }) => online && running !== null);
  const taken = subject.nodes.flatMap(({ runs = [] }) =>
    runs.filter(({ kind }) => kind === "backup").map(({ good_at }) => good_at),
  );
  // Every node of a stack sees the whole repository.
  const [list] = useAsked<{ repository: string; backups: ListedBackup[] }>(
    env,
    idsOf(views).sort().slice(0, 1),
    { kind: "backup-list", stack },
    taken.sort(),
  );
  if (!has_backup && published) {
    return (
      <Section title="Backups">
        <Empty>
          It is not backed up. Add <code>backup</code> to its <code>tugd.yaml</code>, and publish it.
        </Empty>
      </Section>
    );
  }
  const none =
    denial ??
    list?.problem ??
    (!list
      ? "No node that could list them is online."
      : list.result
        ? "There is no backup yet."
        : "Reading the repository…");
  return (
    <Section title="Backups">
      <div class="filters">
        <ActionButton action={backUp(subject)} />
        <ActionButton action={proveBackup(subject)} />
      </div>
      <Table
        header={["Backup", "Node", "Taken", "Release", "Size"]}
        items={list?.result?.backups.toReversed() ?? []}
        keyOf={({ id }) => id}
        row={({ id, node, taken_at, sha, bytes }) => [
          <code title={id}>{id.slice(0, 8)}</code>,
          <span class="name">{node}</span>,
          <Age at={taken_at} />,
          <Sha sha={sha} />,
          formatBytes(bytes),
        ]}
        none={<Prose text={none} />}
      />
      {list?.result && (
        <p class="note quiet">
          In <code>{list.result.repository}</code>.{" "}
          <code>
            tugd backup restore {stack} --env {env}
          </code>{" "}
          brings one back.
        </p>
      )}
    </Section>
  );
}
