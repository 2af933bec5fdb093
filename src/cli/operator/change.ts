import { type Command, Option } from "commander";
import { parseDurationMs } from "../../core/duration.ts";
import { shortSha, someOf } from "../../core/text.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import type { ChangeResult, Selection } from "../../protocol/operator.ts";
import { commandLog, type JsonFlag, parsePairs, print, repeatable } from "../command.ts";
import { type RolloutFlags, rolloutRequest } from "../rollout/flags.ts";
import { usage } from "../usage.ts";
import type { OperatorFlags } from "./connect.ts";
import { count } from "./format.ts";
import { byNodes } from "./progress.ts";
import type { WaitOptions } from "./wait.ts";

// What `publish`, `rollback`, `refresh` and `down` share.

export interface ChangeFlags extends OperatorFlags, RolloutFlags {
  readonly env: string;
  readonly node?: readonly string[];
  readonly label?: readonly string[];
  readonly wait?: boolean;
  readonly timeout?: string;
  readonly allowOffline?: boolean;
  readonly now?: boolean;
  readonly dryRun?: boolean;
}

/** The flags, checked before anything is changed. */
export interface ChangePlan {
  readonly flags: ChangeFlags;
  readonly selection: Selection;
  readonly wait: WaitOptions | undefined;
  readonly rollout: ReturnType<typeof rolloutRequest>;
}

const DEFAULT_TIMEOUT = "15m";

export function withChangeFlags(command: Command): Command {
  return withTargetFlags(command.requiredOption("--env <env>", "the environment"));
}

/** For a command that names its environment otherwise. */
export function withTargetFlags(command: Command): Command {
  return command
    .option("--node <node>", "only this node (repeatable)", repeatable)
    .option("--label <K=V>", "only nodes that have this label (repeatable; all must match)", repeatable)
    .option("--wait", "wait until every node has reported; exit 1 on a failure, and 75 at the timeout")
    .option("--timeout <duration>", `how long to wait (default: ${DEFAULT_TIMEOUT})`)
    .option("--allow-offline", "do not wait for nodes that are offline");
}

export function nowOption(): Option {
  return new Option("--now", "do not wait for a window");
}

export function dryRunOption(): Option {
  return new Option("--dry-run", "show what it would do or why it would be refused, and change nothing");
}

export function planChange(flags: ChangeFlags): ChangePlan {
  if (!flags.wait && (flags.timeout || flags.allowOffline)) {
    throw usage("--timeout and --allow-offline say how to wait.", "Add --wait.");
  }
  const labels = parsePairs(flags.label);
  if (Object.keys(labels).length < new Set(flags.label).size) {
    throw usage(
      "A node has one value for each label, so no node can match these.",
      "Run the command once for each value.",
    );
  }
  const wait = {
    timeoutMs: parseDurationMs(flags.timeout ?? DEFAULT_TIMEOUT),
    allowOffline: flags.allowOffline ?? false,
  };
  return {
    flags,
    selection: { nodes: flags.node ?? [], labels },
    wait: flags.wait ? wait : undefined,
    rollout: rolloutRequest(flags),
  };
}

/** The input that every change of a stack has. `fields` are the command's own. */
export function changeInput<Fields>(
  plan: ChangePlan,
  stack: string,
  fields: Fields,
): { params: { env: string; stack: string }; body: Selection & ChangePlan["rollout"] & Fields } {
  return { params: { env: plan.flags.env, stack }, body: { ...plan.selection, ...plan.rollout, ...fields } };
}

/** Tells what the hub's dry run of a change has found. */
export function printDryRun(flags: JsonFlag, { env_id, stack, nodes, warnings }: ChangeResult): void {
  for (const warning of warnings) commandLog().warn(warning);
  const lines = [...new Set(nodes.map(({ sha }) => sha))].map((sha) => {
    const where = someOf(nodes.flatMap((node) => (node.sha === sha ? node.node_id : [])));
    return `${stack} would ${sha ? `run ${shortSha(sha)}` : "be down"} on ${where}.`;
  });
  const text = `${lines.join("\n") || "No node would get anything new."}\nNothing was changed.`;
  print(flags, { ok: true, dry_run: true, env_id, stack, nodes, warnings }, text);
}

/** Tells what was ordered, such as `Published shop`, and waits for it if asked to. `extra` joins the JSON. */
export async function followChange(
  hub: OperatorClient,
  { flags, wait }: ChangePlan,
  change: ChangeResult,
  ordered: string,
  extra: object = {},
): Promise<void> {
  const log = commandLog();
  for (const warning of change.warnings) log.warn(warning);
  const how = change.rollout_id ? `rollout ${change.rollout_id}` : `generation ${change.generation}`;
  const summary = `${ordered} in ${change.env_id}: ${count(change.nodes.length, "node")}, ${how}.`;
  if (!wait) return print(flags, { ok: true, ...extra, ...change }, summary);

  log.info(summary);
  // Loaded only now, while the nodes are already at work.
  if (change.rollout_id) {
    const { waitForRollout } = await import("../rollout/follow.ts");
    return waitForRollout(hub, change.rollout_id, { ...flags, ...wait }, { ...extra, ...change });
  }
  const { waitFor } = await import("./wait.ts");
  const { progress, failure } = await waitFor(hub, change, wait);
  for (const note of byNodes(progress.filter(({ outcome }) => outcome === "done"))) log.warn(`On ${note}`);
  const value = { ok: !failure, code: failure?.code, detail: failure?.detail, ...extra, ...change, progress };
  const offline = progress.filter((node) => node.outcome === "offline").map((node) => node.node_id);
  if (!failure && offline.length > 0) log.warn(`Offline, and to follow when they are back: ${someOf(offline)}.`);
  const state = change.nodes.some((node) => node.sha === null) ? "down" : "healthy";
  const reached = progress.length - offline.length;
  const outcome =
    reached === 0 && offline.length > 0
      ? "Every node is offline, so nothing has changed yet."
      : `${change.stack} is ${state} on ${count(reached, "node")}.`;
  print(flags, value, failure ? "" : outcome);
  if (failure) throw failure;
}
