import { type Command, Option } from "commander";
import { printable } from "../../core/text.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { EVENT_LEVELS } from "../../protocol/events.ts";
import type { EventView } from "../../protocol/fleet.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { print, stopSignal, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, untilAnswered, withHub } from "./connect.ts";
import { age } from "./format.ts";

interface Flags extends OperatorFlags {
  readonly env?: string;
  readonly stack?: string;
  readonly node?: string;
  readonly actor?: string;
  readonly level?: string;
  readonly all?: boolean;
  readonly operators?: boolean;
  readonly limit: string;
  readonly follow?: boolean;
}

const COLUMNS = ["LEVEL", "ACTOR", "EVENT", "WHERE", "DETAIL"];
const FOLLOW_WIDTHS = [20, 5, 16, 18, 24];
const FOLLOW = { limit: 1000, wait_s: 30 };
/** While a burst of like events goes on, `--follow` counts them in one line this often. */
const COUNT_EVERY_S = 5;

export function define(command: Command): void {
  operatorCommand(command, "tugd events --env prod --level warn", "tugd events --stack shop --follow")
    .option("--env <env>", "only this environment")
    .option("--stack <name>", "only this stack")
    .option("--node <node>", "only this node")
    .addOption(new Option("--level <level>", "only this level and worse").choices(EVENT_LEVELS))
    .option("--actor <name>", "only what this token or person did; or node:NODE, or hub")
    .option("--operators", "only what operators' tokens did")
    .option("--all", "show like events of many nodes one by one, not as one line with a count")
    .option("--limit <count>", "how many of the latest to show", "50")
    .option("-f, --follow", "go on printing them as they happen; with --json, one to a line")
    .action((flags: Flags) => withHub(flags, (hub) => show(hub, flags)));
}

async function show(hub: OperatorClient, flags: Flags): Promise<void> {
  const { env, stack, node, actor, level } = flags;
  const all = Boolean(flags.all || node || actor?.startsWith("node:") || (flags.follow && flags.json));
  const filter = { env, stack, node, actor, level, operators: flags.operators, all: all || undefined };
  const latest = await hub.call(fleetApi.events, { query: { ...filter, limit: flags.limit } });
  if (!flags.follow) {
    const rows = latest.events.map((event) => [age(latest.now, event.at), ...cellsOf(event)]);
    const hint = latest.events.some(({ count }) => count > 1)
      ? "\n\n`--all` or `--node NODE` shows each node's own."
      : "";
    return print(flags, latest, rows.length > 0 ? table(["AGE", ...COLUMNS], rows) + hint : "No events.");
  }

  const readerGone = new AbortController();
  process.stdout.once("error", () => readerGone.abort());
  const signal = AbortSignal.any([stopSignal(), readerGone.signal]);
  if (!flags.json) writeLine(["TIME", ...COLUMNS]);
  const write = (event: EventView): void => {
    if (flags.json) process.stdout.write(`${JSON.stringify(event)}\n`);
    else writeLine([new Date(event.at).toISOString().replace(/\.\d+/, ""), ...cellsOf(event)]);
  };
  const bursts = new Map<string, EventView>();
  let countedMs = 0;
  let after = 0;
  const next = () => {
    const query = { ...filter, ...FOLLOW, ...(bursts.size > 0 && { wait_s: 1 }), after };
    return hub.call(fleetApi.events, { query, signal });
  };
  for (let page: typeof latest | undefined = latest; page; page = await untilAnswered(next, signal)) {
    if (bursts.size === 0) countedMs = page.now;
    for (const event of page.events) {
      const key = [event.kind, event.env_id, event.stack].join(" ");
      if (all || !event.folded) write(event);
      else bursts.set(key, { ...event, count: (bursts.get(key)?.count ?? 0) + 1 });
    }
    if (page.events.length === 0 || page.now - countedMs >= COUNT_EVERY_S * 1000) {
      for (const burst of bursts.values()) write(burst);
      bursts.clear();
    }
    after = page.cursor ?? page.events.at(-1)?.id ?? after;
  }
}

function cellsOf({ level, actor, kind, env_id, stack, node_id, detail, count }: EventView): string[] {
  const where = [env_id, stack].filter(Boolean).join("/") + (node_id ? `@${node_id}` : "");
  return [level, actor, kind, where || "-", count > 1 ? `(${count} like this) ${detail}` : detail];
}

function writeLine(cells: readonly string[]): void {
  const line = cells.map((cell, column) => cell.padEnd(FOLLOW_WIDTHS[column] ?? 0)).join("  ");
  process.stdout.write(
    `${printable(line)
      .replace(/\s*\n\s*/g, " ")
      .trimEnd()}\n`,
  );
}
