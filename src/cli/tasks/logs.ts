// The logs of every node, merged in time order and labelled.
import { backoffMs, parseDurationMs } from "../../core/duration.ts";
import { toFailure } from "../../core/failure.ts";
import { byTime, mergeByTime } from "../../core/merge.ts";
import { printable } from "../../core/text.ts";
import type { Channel } from "../../platform/channel.ts";
import { systemClock } from "../../platform/clock.ts";
import { type LogLine, logTimeOf, type TaskOf } from "../../protocol/tasks.ts";
import { print } from "../command.ts";
import { usage } from "../usage.ts";
import { tellFailure } from "./each.ts";
import { outputsOf, type Place, type TaskFlags, withPlaces, written } from "./open.ts";

/** How long a followed line waits for an earlier one from another container. */
const REORDER_MS = 50;
const MOST_HELD = 1000;
const RETRY = { firstMs: 500, capMs: 10_000 };

type Line = LogLine & { readonly node_id: string | null };

/** Reads `10m`, or a time such as `2026-01-02T03:04:05Z`. */
export function parseSince(text: string): string {
  const ms = /^\d{4}-\d\d-\d\d/.test(text) ? Date.parse(text) : Date.now() - parseDurationMs(text);
  if (Number.isNaN(ms))
    throw usage(`--since is ${JSON.stringify(text)}.`, "Write it like 10m, or 2026-01-02T03:04:05Z.");
  return logTimeOf(Math.max(0, ms));
}

export function showLogs(flags: TaskFlags, task: TaskOf<"logs">): Promise<void> {
  return withPlaces(flags, task, async (places, stopping) => {
    const readerGone = new AbortController();
    const signal = AbortSignal.any([stopping, readerGone.signal]);
    const collected: Line[] = [];
    const asText = labeller();
    const show = async (lines: readonly Line[]): Promise<void> => {
      if (flags.json && !task.follow) for (const line of lines) collected.push(line);
      else if (!(await written(process.stdout, flags.json ? asJsonLines(lines) : asText(lines)))) readerGone.abort();
    };
    const channels = new Set<Channel>();
    signal.addEventListener("abort", () => {
      for (const channel of channels) channel.close();
    });
    const sources = places.map((place) => linesFrom(place, task, { signal, channels, flags }));
    for await (const lines of mergeByTime(sources.map(untilCaughtUp))) await show(lines);

    const held: Line[] = [];
    const flush = (): Promise<void> => show(held.splice(0).sort(byTime));
    let shown = Promise.resolve();
    const follow = async (source: (typeof sources)[number]): Promise<void> => {
      for await (const lines of source) {
        if (lines === "caught_up") continue;
        if (held.length === 0) shown = shown.then(() => systemClock.sleep(REORDER_MS)).then(flush);
        held.push(...lines);
        if (held.length >= MOST_HELD) await flush();
      }
    };
    await Promise.all(sources.map(follow));
    await shown;
    if (!task.follow) print(flags, { ok: !process.exitCode, stack: task.stack, lines: collected }, "");
  });
}

async function* untilCaughtUp(source: AsyncGenerator<Line[] | "caught_up">): AsyncIterable<Line[]> {
  for (let next = await source.next(); !next.done && next.value !== "caught_up"; next = await source.next())
    yield next.value;
}

/** A follower outlasts the restart of a hub or an agent, and goes on after the last line that it had. */
async function* linesFrom(
  place: Place,
  task: TaskOf<"logs">,
  { signal, channels, flags }: { signal: AbortSignal; channels: Set<Channel>; flags: TaskFlags },
): AsyncGenerator<Line[] | "caught_up"> {
  let last: string | undefined;
  for (let misses = 0; !signal.aborted; ) {
    let channel: Channel | undefined;
    try {
      channel = await place.open(last ? { ...task, after: last, lines: undefined } : task);
      channels.add(channel);
      if (signal.aborted) return;
      for await (const output of outputsOf(channel, place)) {
        if (Buffer.isBuffer(output)) continue;
        if (output.type === "caught_up") {
          misses = 0;
          yield "caught_up";
        } else if (output.type === "lines") {
          for (const { at } of output.lines) if (at > (last ?? "")) last = at;
          yield output.lines.map((line) => ({ ...line, node_id: place.nodeId }));
        }
      }
      return;
    } catch (error) {
      if (signal.aborted) return;
      const failure = toFailure(error);
      const isTimeUp = failure.code === "WAIT_TIMEOUT" && flags.timeout !== undefined;
      if (!task.follow || !failure.temporary || isTimeUp) return tellFailure(place.nodeId, failure);
      if (misses++ === 0) place.note(`${failure.message} Trying again.`);
    } finally {
      channel?.close();
      if (channel) channels.delete(channel);
    }
    // The other nodes' lines must not wait for this one.
    yield "caught_up";
    await systemClock.sleep(backoffMs(misses, RETRY, Math.random), signal).catch(() => undefined);
  }
}

function asJsonLines(lines: readonly Line[]): string {
  return lines.map((line) => `${printable(JSON.stringify(line))}\n`).join("");
}

/** Labels are padded to the widest so far. */
function labeller(): (lines: readonly Line[]) => string {
  let width = 0;
  const labelOf = ({ node_id, container }: Line): string => [node_id, container ?? "tugd"].filter(Boolean).join(" ");
  return (lines) => {
    for (const line of lines) width = Math.max(width, labelOf(line).length);
    const rows = lines.map((line) => `${line.at.slice(0, 23)}Z ${labelOf(line).padEnd(width)} | ${line.text}`);
    // Whatever a node sends, each line that is shown has a label.
    return rows.map((row) => `${printable(row).replaceAll("\n", "\\n")}\n`).join("");
  };
}
