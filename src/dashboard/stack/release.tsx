import type { VNode } from "preact";
import { shortCommit } from "../../protocol/commit-text.ts";
import { type Subject, totalOf } from "../actions/subject.ts";
import { count, Quiet, Sha } from "../parts/text.tsx";

/** What runs, and what is ordered in its place, each with its commit. */
export function Release({ subject }: { subject: Subject }): VNode {
  const { running, coming } = subject;
  const total = totalOf(subject);
  const releases = [
    ...running.map((one) => ["Running", one] as const),
    ...coming.map((one) => ["Ordered", one] as const),
  ];
  return (
    <ul class="releases" aria-label="Releases">
      {releases.map(([word, { sha, commit, nodes }]) => (
        <li key={`${word} ${sha}`} class="card">
          <Quiet>
            {word} on{" "}
            {nodes === total ? count(total, "node") : `${nodes.toLocaleString("en")} of ${count(total, "node")}`}
          </Quiet>
          <b>{commit ? commit.subject : <Sha sha={sha} />}</b>
          {commit && (
            <Quiet>
              <code title={commit.id}>{shortCommit(commit)}</code> by {commit.author}
              {commit.branch && ` on ${commit.branch}`}, bundle <Sha sha={sha} />
            </Quiet>
          )}
        </li>
      ))}
      {releases.length === 0 && <li class="card quiet">It runs nowhere.</li>}
    </ul>
  );
}
