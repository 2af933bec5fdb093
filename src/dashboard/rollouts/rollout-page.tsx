import type { VNode } from "preact";
import type { RolloutNode, RolloutStatus, RoundStatus } from "../../protocol/rollouts/operator.ts";
import { Rights } from "../actions/button.tsx";
import { SteerButtons } from "../actions/steer.tsx";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge, toneOf } from "../parts/badge.tsx";
import { Answer, Facts, Heading, Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { Age, CommitText, count, NodeLink, Quiet, Reason, Sha, StackLink } from "../parts/text.tsx";
import { href } from "../place.ts";
import { HaltCause } from "./cause.tsx";

/** The most troubling first. */
const NODE_STATES = ["failed", "returning", "waiting", "certified", "returned", "healthy", "queued", "unchanged"];
const CHIPS_SHOWN = 60;

export function RolloutPage({ id }: { id: string }): VNode {
  const live = useLive((signal) => get("/v1/rollouts/:id", { params: { id }, signal }), [id]);
  return (
    <>
      <Heading
        title={`Rollout ${id}`}
        actions={
          live.data && (
            <Rights env={live.data.env_id} stack={live.data.version ? undefined : live.data.stack}>
              <SteerButtons rollout={live.data} />
            </Rights>
          )
        }
      >
        {live.data && <Badge state={live.data.state} />}
      </Heading>
      <Answer live={live}>{(status) => <Rollout status={status} />}</Answer>
    </>
  );
}

function Rollout({ status }: { status: RolloutStatus }): VNode {
  const { env_id, stack, waves, rounds, deadline_at, ended_at } = status;
  const nodes = status.nodes.toSorted((a, b) => NODE_STATES.indexOf(a.state) - NODE_STATES.indexOf(b.state));
  const facts = {
    Stack: status.version ? stack : <StackLink env={env_id} stack={stack} />,
    Environment: env_id,
    Bundle: status.sha ? <Sha sha={status.sha} /> : status.version ? `tugd ${status.version}` : "refresh",
    Commit: status.commit && <CommitText commit={status.commit} />,
    By: status.actor,
    Began: <Age at={status.created_at} />,
    Ended: ended_at && <Age at={ended_at} />,
    "Bakes until": waves?.baked_at && new Date(waves.baked_at).toLocaleString(),
    Deadline: !ended_at && deadline_at && new Date(deadline_at).toLocaleString(),
  };
  return (
    <>
      {status.detail && (
        <div class={`notice ${toneOf(status.state)}`}>
          <Reason detail={status.detail} />
        </div>
      )}
      <HaltCause rollout={status} />
      <Facts of={facts} />
      {waves && (
        <Section title="Waves">
          {Array.from({ length: waves.count }, (_, at) => (
            <Wave key={at} number={at + 1} all={nodes} hasEnded={ended_at !== null} />
          ))}
        </Section>
      )}
      {rounds.length > 0 && (
        <Section title="Receipts">
          {rounds.toReversed().map((round) => (
            <Round key={round.round} round={round} />
          ))}
        </Section>
      )}
      <Section title="Nodes">
        <Table
          header={["Node", waves ? "Wave" : "Role", "State", "Before", "Detail"]}
          items={nodes}
          keyOf={({ node_id }) => node_id}
          row={(node) => [
            <NodeLink node={node.node_id} />,
            node.wave ?? (node.witness ? "witness" : "member"),
            <>
              <Badge state={wordFor(node, ended_at !== null)} /> {!node.online && <Badge state="offline" />}
            </>,
            <Sha sha={node.prior_sha} />,
            <Reason detail={node.detail} />,
          ]}
          none="It has no nodes."
        />
      </Section>
    </>
  );
}

/** A rollout knows how a node took the release. Whether it is healthy now, an ended one cannot say, nor a silent node. */
function wordFor({ state, online }: RolloutNode, hasEnded: boolean): string {
  if (state !== "healthy") return state;
  return online ? (hasEnded ? "succeeded" : state) : "unknown";
}

function Wave({ number, all, hasEnded }: { number: number; all: readonly RolloutNode[]; hasEnded: boolean }): VNode {
  const nodes = all.filter((node) => node.wave === number);
  const chips = nodes.map((node): Chip => [node.node_id, wordFor(node, hasEnded), wordFor(node, hasEnded)]);
  const done = nodes.filter(({ state, online }) => state === "healthy" && (online || hasEnded)).length;
  const summary = `${done} of ${count(nodes.length, "node")} ${hasEnded ? "succeeded" : "healthy"}`;
  return <Step title={`Wave ${number}`} summary={summary} done={done} chips={chips} />;
}

function Round({ round: { round, cause, roster, receipts, faults, clearance } }: { round: RoundStatus }): VNode {
  const sequences = new Map(receipts.map(({ receipt, sequence }) => [receipt.node, sequence]));
  const causes = new Map(faults.map((fault) => [fault.node, fault.cause]));
  const chipOf = ({ node }: { node: string }): Chip => {
    if (causes.has(node)) return [node, "failed", `fault: ${causes.get(node)}`];
    return sequences.has(node) ? [node, "healthy", `receipt ${sequences.get(node)}`] : [node, "waiting", "no receipt"];
  };
  const chips = roster.map(chipOf).sort(([, a], [, b]) => NODE_STATES.indexOf(a) - NODE_STATES.indexOf(b));
  const summary = `${receipts.length} of ${count(roster.length, "receipt")}, ${clearance === null ? "not " : ""}cleared`;
  return <Step title={`Round ${round} (${cause})`} summary={summary} done={receipts.length} chips={chips} />;
}

type Chip = [node: string, state: string, label: string];

function Step({ title, summary, done, chips }: { title: string; summary: string; done: number; chips: Chip[] }): VNode {
  return (
    <div class="card step">
      <div class="heading">
        <h3>{title}</h3>
        <Quiet>{summary}</Quiet>
      </div>
      <progress value={done} max={chips.length} aria-label={title} />
      <div class="chips">
        {chips.slice(0, CHIPS_SHOWN).map(([node, state, label]) => (
          <a key={node} class={`cell ${toneOf(state)}`} href={href(["nodes", node])}>
            <b>{node}</b>
            <small>{label}</small>
          </a>
        ))}
        {chips.length > CHIPS_SHOWN && <Quiet>and {chips.length - CHIPS_SHOWN} more, under Nodes</Quiet>}
      </div>
    </div>
  );
}
