import type { Command } from "commander";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { commitLine } from "../../protocol/commit-text.ts";
import type { Fleet, NodeStackView } from "../../protocol/fleet.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import type { RunKind } from "../../protocol/runs.ts";
import { notesOf, silenceOf } from "../../protocol/standing.ts";
import { print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { age, attemptWord, brief, driftLine, shaCell } from "./format.ts";

const HEADER = [
  "ENV",
  "STACK",
  "NODE",
  "STATE",
  "FOR",
  "RUNNING",
  "HEALTH",
  "ATTEMPT",
  "SEEN",
  "BACKUP",
  "PROVEN",
  "DETAIL",
];

export function define(command: Command): void {
  operatorCommand(command, "tugd fleet", "tugd fleet --env prod --stack shop")
    .option("--env <env>", "only this environment")
    .option("--stack <name>", "only this stack")
    .action(async (flags: OperatorFlags & { readonly env?: string; readonly stack?: string }) => {
      const query = { env: flags.env, stack: flags.stack };
      const fleet = await withHub(flags, (hub) => hub.call(fleetApi.fleet, { query }));
      const rows = [...fleet.stacks.map((view) => stackRow(fleet.now, view)), ...(flags.stack ? [] : idleRows(fleet))];
      const none = flags.stack ? `No node has ${flags.stack}.` : "No nodes yet. Add one with `tugd node add`.";
      const parts = [
        ...fleet.warnings,
        rows.length > 0 ? fleetTable(rows) : none,
        fleet.drift.map(driftLine).join("\n"),
      ];
      print(flags, fleet, parts.filter(Boolean).join("\n\n"));
    });
}

/** As the node last told it. */
export async function stacksRunningOn(hub: OperatorClient, nodeId: string): Promise<string[]> {
  const { stacks } = await hub.call(fleetApi.showNode, { params: { node: nodeId } });
  const running = stacks.filter(({ running_sha, containers }) => running_sha !== null || containers?.length);
  return running.map(({ stack }) => stack).sort();
}

export function stackTable(now: number, views: readonly NodeStackView[]): string {
  return fleetTable(views.map((view) => stackRow(now, view)));
}

/** The columns about backups are left out where no stack has any. */
function fleetTable(rows: readonly string[][]): string {
  const at = HEADER.indexOf("BACKUP");
  const shown = (row: string[]): string[] => (hasBackups ? row : row.toSpliced(at, 2));
  const hasBackups = rows.some((row) => row[at] !== "-");
  return table(shown(HEADER), rows.map(shown));
}

/** The age of the last good one. */
function runCell(now: number, { runs }: NodeStackView, kind: RunKind): string {
  const run = runs?.find((one) => one.kind === kind);
  return run ? (run.good_at === undefined ? "never" : age(now, run.good_at)) : "-";
}

function stackRow(now: number, view: NodeStackView): string[] {
  const silence = silenceOf(view);
  const notes = [
    silence && view.state !== "unknown" && `Last known as ${view.state}.`,
    view.frozen && "Frozen.",
    ...notesOf(now, view).map((note) => brief(note)),
    view.commit && `Commit ${commitLine(view.commit)}.`,
  ];
  // What a silent node last said may no longer be true.
  const [state, since] = silence ? [silence, view.seen_at] : [view.state, view.since];
  return [
    view.env_id,
    view.stack,
    view.node_id,
    state,
    age(now, since),
    shaCell(view.running_sha),
    view.running?.health ?? "-",
    view.attempt ? attemptWord(view.attempt) : "-",
    age(now, view.seen_at),
    runCell(now, view, "backup"),
    runCell(now, view, "proof"),
    notes.filter(Boolean).join(" "),
  ];
}

function idleRows({ now, nodes, stacks }: Fleet): string[][] {
  const busy = new Set(stacks.map((view) => view.node_id));
  return nodes
    .filter((node) => node.state !== "revoked" && !busy.has(node.node_id))
    .map((node) => [
      node.env_id,
      "-",
      node.node_id,
      node.state === "online" ? "idle" : node.state,
      ...["-", "-", "-", "-"],
      age(now, node.seen_at),
      ...["-", "-", ""],
    ]);
}
