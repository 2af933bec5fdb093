import type { Command } from "commander";
import { printable } from "../../core/text.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { type EventView, eventSchema } from "../../protocol/fleet.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { print, stopSignal, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { age } from "./format.ts";
import { untilAnswered } from "./retry.ts";

interface Flags extends OperatorFlags {
  readonly env?: string;
  readonly stack?: string;
  readonly node?: string;
  readonly actor?: string;
  readonly operators?: boolean;
  readonly limit: string;
  readonly follow?: boolean;
}

const COLUMNS = ["LEVEL", "ACTOR", "EVENT", "WHERE", "DETAIL"];
const FOLLOW_WIDTHS = [20, 5, 16, 18, 24];
const FOLLOW = { limit: 1000, wait_s: 30 };

export function define(command: Command): void {
  operatorCommand(command, "tugd events --env prod", "tugd events --stack shop --follow")
    .option("--env <env>", "only this environment")
    .option("--stack <name>", "only this stack")
    .option("--node <node>", "only this node")
    .option("--actor <name>", "only what this token did; or node:NODE, or hub")
    .option("--operators", "only what operators' tokens did")
    .option("--limit <count>", "how many of the latest to show", "50")
    .option("-f, --follow", "go on printing them as they happen; with --json, one to a line")
    .action((flags: Flags) => withHub(flags, (hub) => show(hub, flags)));
}

async function show(hub: OperatorClient, flags: Flags): Promise<void> {
  const { env, stack, node, actor } = flags;
  const filter = { env, stack, node, actor, operators: flags.operators ? "true" : undefined };
  const latest = await hub.call(fleetApi.events, { query: { ...filter, limit: flags.limit } });
  if (!flags.follow) {
    const levels = eventSchema.shape.level.options;
    const rows = latest.events
      .toSorted((a, b) => levels.indexOf(a.level) - levels.indexOf(b.level) || b.id - a.id)
      .map((event) => [age(latest.now, event.at), ...cellsOf(event)]);
    return print(flags, latest, rows.length > 0 ? table(["AGE", ...COLUMNS], rows) : "No events.");
  }

  const readerGone = new AbortController();
  process.stdout.once("error", () => readerGone.abort());
  const signal = AbortSignal.any([stopSignal(), readerGone.signal]);
  if (!flags.json) writeLine(["TIME", ...COLUMNS]);
  let after = 0;
  const next = () => hub.call(fleetApi.events, { query: { ...filter, ...FOLLOW, after }, signal });
  for (let page: typeof latest | undefined = latest; page; page = await untilAnswered(next, signal)) {
    for (const event of page.events) {
      if (flags.json) process.stdout.write(`${JSON.stringify(event)}\n`);
      else writeLine([new Date(event.at).toISOString().replace(/\.\d+/, ""), ...cellsOf(event)]);
      after = event.id;
    }
  }
}

function cellsOf({ level, actor, kind, env_id, stack, node_id, detail }: EventView): string[] {
  const where = [env_id, stack].filter(Boolean).join("/") + (node_id ? `@${node_id}` : "");
  return [level, actor, kind, where || "-", detail];
}

function writeLine(cells: readonly string[]): void {
  const line = cells.map((cell, column) => cell.padEnd(FOLLOW_WIDTHS[column] ?? 0)).join("  ");
  process.stdout.write(
    `${printable(line)
      .replace(/\s*\n\s*/g, " ")
      .trimEnd()}\n`,
  );
}
