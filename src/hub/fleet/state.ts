// The one word for how a stack stands on a node, and the two facts behind it. Every view takes them from here.

import type { NodeStackView, NodeView, StackState } from "../../protocol/fleet.ts";
import type { Wait } from "../../protocol/rules.ts";
import { attemptAt, isAbout, runsSpec, type SpecKey, type StatusRecord } from "../status/status.ts";

type Word = Pick<NodeStackView, "state" | "code" | "detail" | "since">;
export type StatusView = Word & Pick<NodeStackView, "running" | "attempt" | "running_sha" | "secrets_pending" | "runs">;

export interface Known {
  readonly node: NodeView["state"];
  readonly spec: (SpecKey & { readonly assigned_at: number; readonly named: number }) | undefined;
  readonly status: StatusRecord;
  /** The generation that the node was assigned when it released the stack. */
  readonly releasedAt: number | null;
  /** Why its spec is not to be deployed yet. */
  readonly wait?: Wait | undefined;
}

const UNMANAGED =
  "Its node is revoked, so it runs on unmanaged. If the host is gone, say so with `tugd node fence --destroyed`.";

export function statusView(known: Known): StatusView {
  const { node, spec, status } = known;
  const attempt = (spec && attemptAt(spec, status)) ?? status.attempt;
  const { running } = status;
  const isHeard = node === "online";
  const silence = node === "revoked" ? UNMANAGED : `Its node is offline. It was ${running?.health} when last heard.`;
  const word = wordFor(known);
  // Whatever rests on the health of a silent node's containers is no longer known to hold.
  const isKnown = isHeard || (node !== "revoked" && !word.ofHealth);
  const { state, code, detail, since } = isKnown ? word : is("unknown", running || node === "revoked" ? silence : "");
  return {
    state,
    code,
    detail,
    since,
    running_sha: running?.sha ?? null,
    running: running && {
      sha: running.sha,
      health: isHeard ? running.health : "unknown",
      code: (isHeard && running.code) || null,
      detail: isHeard ? running.detail : silence,
      since: isHeard ? running.since : null,
    },
    attempt: attempt && {
      sha: attempt.sha,
      generation: attempt.generation,
      state: attempt.state,
      step: attempt.step ?? null,
      code: attempt.code ?? null,
      detail: attempt.detail,
      at: attempt.at,
      cause: attempt.state === "failed" && isAbout(attempt, status.cause) ? (status.cause?.text ?? null) : null,
    },
    secrets_pending: node === "revoked" ? [] : (status.secrets_pending ?? []),
    runs: status.runs,
  };
}

function is(state: StackState, detail = "", since: number | null = null, code: string | null = null): Word {
  return { state, code, detail, since };
}

/** Only what the node observed counts; a spec alone makes it `pending`. */
function wordFor({ spec: ordered, status, releasedAt, wait }: Known): Word & { readonly ofHealth?: true } {
  if (releasedAt !== null && (ordered?.named ?? 0) <= releasedAt)
    return is("released", "Handed back; `tugd adopt` on the node takes it again.");
  const { running, containers } = status;
  const attempt = ordered ? attemptAt(ordered, status) : status.attempt;
  const isTakenDown = attempt?.sha === null && attempt.state === "succeeded";
  const isEmpty = !running && !containers?.length;
  if (isTakenDown && isEmpty) return is("down", "", attempt.at);
  // What runs after a `down` was started by hand.
  const spec = isTakenDown ? undefined : ordered;
  if (status.paused) return is("paused", "`tugd resume` on the node ends the pause.");
  if (!spec && isEmpty && containers) return is("down");
  if (attempt?.state === "failed") return is("failed", attempt.detail, attempt.at, attempt.code);
  if (spec && !(attempt?.state === "succeeded" && runsSpec(spec, status))) {
    if (wait) return is("waiting", wait.detail, spec.assigned_at, wait.code);
    const isWaiting = attempt?.state === "waiting";
    return is(isWaiting ? "waiting" : "pending", isWaiting ? attempt.detail : "", spec.assigned_at);
  }
  return Object.assign(wordForHealth(spec, status), { ofHealth: true } as const);
}

function wordForHealth(spec: SpecKey | undefined, { running, containers, notes, ailing }: StatusRecord): Word {
  if (!running && containers === null) return is("unknown", "The node cannot reach its Docker engine.");
  const { health, detail = "", since = null, code } = running ?? {};
  if (health === "unhealthy") return is("failed", detail, since, code ?? "UNHEALTHY");
  if (health === "unknown" || health === "stopped") return is(health, detail, since);
  if (!spec) return is("local", "Not assigned by the hub.", since);
  // Each repair starts it again, and the trouble must not come and go with that.
  if (health === "starting") return is("waiting", detail, since, ailing ? "UNHEALTHY" : null);
  return is("healthy", [detail, notes?.generation === spec.generation && notes.text].filter(Boolean).join(" "), since);
}
