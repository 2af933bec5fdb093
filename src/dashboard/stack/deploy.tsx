// The deploy under way, step by step.
import type { VNode } from "preact";
import type { StepName } from "../../protocol/status.ts";
import type { Subject } from "../actions/subject.ts";
import { Section } from "../parts/page.tsx";
import { Age, NodeLink, Quiet, Sha } from "../parts/text.tsx";
import type { View } from "./tab.ts";

const NODES_SHOWN = 5;
const PHASES = ["Ordered", "Prepare", "Images", "Data", "Start", "Health"] as const;

/** A node skips the steps that a stack has no need of, so those that are alike share a phase. */
const STEPS: Record<StepName, [phase: (typeof PHASES)[number] | undefined, words: string]> = {
  queued: ["Ordered", "waiting for its turn"],
  preparing: ["Prepare", "checking the bundle and reading secrets"],
  pulling: ["Images", "pulling images"],
  building: ["Images", "building images"],
  snapshot: ["Data", "taking a snapshot"],
  data: ["Data", "moving data"],
  job: ["Data", "running a job"],
  starting: ["Start", "starting containers"],
  health: ["Health", "waiting for health"],
  rollback: [undefined, "it failed, and the release before is being restored"],
  down: [undefined, "taking it down"],
};

export function Deploy({ subject: { nodes, states } }: { subject: Subject }): VNode | null {
  const atWork = nodes.filter(
    ({ online, state, attempt }) => online && (state === "pending" || attempt?.state === "working"),
  );
  if (atWork.length === 0) return null;
  const more = Math.max(atWork.length, states.pending ?? 0) - Math.min(atWork.length, NODES_SHOWN);
  return (
    <Section title="Under way">
      {atWork.slice(0, NODES_SHOWN).map((view) => (
        <Steps key={view.node_id} view={view} />
      ))}
      {more > 0 && <p class="note quiet">{more.toLocaleString("en")} more have yet to finish.</p>}
    </Section>
  );
}

function Steps({ view: { node_id, attempt, generation, desired_sha, since } }: { view: View }): VNode {
  // An attempt at an earlier change says nothing of this one.
  const own = attempt && (attempt.generation === generation || attempt.state === "working") ? attempt : undefined;
  const sha = own ? own.sha : desired_sha;
  const known = Object.entries(STEPS).find(([step]) => own?.state === "working" && step === own.step)?.[1];
  const held = own?.state === "held" && (["Start", "ready, and waiting for leave to start"] as const);
  const [phase, words] = known ?? (held || ["Ordered", own ? (own.step ?? own.state) : "the node has not begun"]);
  const at = phase && sha ? PHASES.indexOf(phase) : -1;
  return (
    <div class="card step">
      <div class="heading">
        <h3>
          <NodeLink node={node_id} />
        </h3>
        {sha ? <Sha sha={sha} /> : "down"}
        <span>{[words, own?.detail].filter(Boolean).join(": ")}</span>
        {since !== null && (
          <span class="actions">
            <Quiet>
              ordered <Age at={since} />
            </Quiet>
          </span>
        )}
      </div>
      {at >= 0 && (
        <ol class="phases" aria-label={`The steps on ${node_id}`}>
          {PHASES.map((name, place) => (
            <li key={name} class={place < at ? "passed" : undefined} aria-current={place === at ? "step" : undefined}>
              {name}
            </li>
          ))}
        </ol>
      )}
    </div>
  );
}
