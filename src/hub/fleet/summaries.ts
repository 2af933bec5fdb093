// One line for each stack, which `tugd stack list` and the dashboard's first page both show.
import { byCodePoint } from "../../core/canonical-json.ts";
import { clipped } from "../../core/text.ts";
import type { NodeStackView, StackSummary } from "../../protocol/fleet.ts";
import type { RolloutSummary } from "../../protocol/rollouts/operator.ts";
import { isTrouble, notesOf, silenceOf } from "../../protocol/standing.ts";
import type { Hub } from "../hub.ts";
import { withCommits } from "./commits.ts";

const NOTES_SHOWN = 3;
const MAX_NOTE_CHARS = 300;

type Named = { readonly env_id: string; readonly stack: string };

const keyOf = ({ env_id, stack }: Named): string => `${env_id}/${stack}`;

/** Every stack that is published, also to no node, or is in `views`, whose most troubling must come first. */
export async function stackSummaries(
  { db, clock }: Hub,
  views: readonly NodeStackView[],
  rollouts: readonly RolloutSummary[],
): Promise<StackSummary[]> {
  const rows = await db.selectFrom("stacks").select(["env_id", "stack", "frozen"]).execute();
  const groups = new Map(rows.map((row) => [keyOf(row), { ...row, published: true, own: [] as NodeStackView[] }]));
  for (const view of views) {
    const { env_id, stack } = view;
    if (!groups.get(keyOf(view))?.own.push(view))
      groups.set(keyOf(view), { env_id, stack, frozen: 0, published: false, own: [view] });
  }
  const newest = [...groups.values()].flatMap(({ own }) => commonest(own) ?? []);
  const leading = new Map((await withCommits(db, newest)).map((view) => [keyOf(view), view]));
  const rolloutOf = new Map(rollouts.map((rollout) => [keyOf(rollout), rollout]));
  return [...groups]
    .map(([key, { own, frozen, ...named }]): StackSummary => {
      const [lead, rollout] = [leading.get(key), rolloutOf.get(key)];
      const { trouble, ...standing } = standingOf(clock.now(), own);
      return {
        ...named,
        ...standing,
        frozen: frozen === 1,
        trouble: trouble || (rollout !== undefined && hasHalted(rollout)),
        rollout_id: rollout?.ended_at === null ? rollout.id : null,
        rollout: rollout ? { id: rollout.id, state: rollout.state, detail: rollout.detail } : null,
        running_shas: [...new Set([lead, ...own].flatMap((view) => view?.running_sha ?? []))],
        commit: lead?.commit,
      };
    })
    .sort((a, b) => byCodePoint(a.env_id, b.env_id) || byCodePoint(a.stack, b.stack));
}

function hasHalted({ state }: RolloutSummary): boolean {
  return state === "halted" || state === "reverting";
}

/** A node that runs what most of them run. */
function commonest(views: readonly NodeStackView[]): NodeStackView | undefined {
  const tallies = new Map<string, { view: NodeStackView; nodes: number }>();
  for (const view of views) {
    if (!view.running_sha) continue;
    const tally = tallies.get(view.running_sha) ?? { view, nodes: 0 };
    tally.nodes++;
    tallies.set(view.running_sha, tally);
  }
  return [...tallies.values()].sort((a, b) => b.nodes - a.nodes)[0]?.view;
}

type Standing = Pick<StackSummary, "state" | "states" | "trouble" | "notes" | "backup">;

function standingOf(now: number, views: readonly NodeStackView[]): Standing {
  const states: Record<string, number> = {};
  const notes = new Map<string, StackSummary["notes"][number]>();
  let backup: StackSummary["backup"] = null;
  for (const view of views) {
    const word = silenceOf(view) ?? view.state;
    states[word] = (states[word] ?? 0) + 1;
    const text = clipped(notesOf(now, view).join(" "), MAX_NOTE_CHARS);
    const alike = notes.get(text);
    if (alike) alike.nodes++;
    else if (text && notes.size < NOTES_SHOWN) notes.set(text, { node_id: view.node_id, nodes: 1, text });
    const run = view.runs?.find(({ kind }) => kind === "backup");
    // Each node backs its own data up, so the oldest counts. One that is not to run it has nothing to say.
    if (run && run.next_at !== null && !view.revoked && (!backup || (run.good_at ?? 0) < (backup.good_at ?? 0))) {
      backup = { good_at: run.good_at ?? null };
    }
  }
  const trouble = views.some((view) => isTrouble(now, view));
  return { state: views[0]?.state ?? null, states, trouble, notes: [...notes.values()], backup };
}
