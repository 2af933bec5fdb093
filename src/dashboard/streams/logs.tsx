// A stack's logs as they are written. The filters are in the page's address.
import "./streams.css";
import type { ComponentChildren, VNode } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { backoffMs } from "../../core/duration.ts";
import type { Output } from "../../protocol/tasks.ts";
import { isFinal, problemOf } from "../data/api.ts";
import { Badge } from "../parts/badge.tsx";
import { count, Prose } from "../parts/text.tsx";
import { setQuery } from "../place.ts";
import { type Line, LogBuffer } from "./log-buffer.ts";
import { openTask } from "./task.ts";

const PAST_LINES = 200;
const SHOWN = { lines: 500, chars: 4000 };
const DRAW_MS = 150;
const RETRY = { firstMs: 1000, capMs: 10_000 };
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

interface LogsProps {
  env: string;
  stack: string;
  nodes: readonly string[];
  service: string | undefined;
  search: string;
  /** The filters by node and service. */
  children: ComponentChildren;
}

export function Logs({ env, stack, nodes, service, search, children }: LogsProps): VNode {
  const question = JSON.stringify([nodes.toSorted(), service]);
  // biome-ignore lint/correctness/useExhaustiveDependencies: another question begins another log
  const buffer = useMemo(() => new LogBuffer(), [question]);
  const [pausedOn, setPausedOn] = useState<LogBuffer>();
  const isPaused = pausedOn === buffer;
  const [{ lines, drawn }, setShown] = useState({ lines: [] as Line[], drawn: 0 });
  const [seen, setSeen] = useState(0);
  useEffect(() => {
    let last = -1;
    const draw = (): void => {
      if (buffer.seen === last) return;
      last = buffer.seen;
      setSeen(last);
      if (!isPaused) setShown({ lines: buffer.read(), drawn: last });
    };
    draw();
    const timer = setInterval(draw, DRAW_MS);
    return () => clearInterval(timer);
  }, [buffer, isPaused]);

  const needle = search.toLowerCase();
  const matching = needle ? lines.filter(({ text }) => text.toLowerCase().includes(needle)) : lines;
  const facts = [
    needle
      ? `${matching.length.toLocaleString("en")} of ${count(lines.length, "line")} match.`
      : `${count(lines.length, "line")}.`,
    matching.length > SHOWN.lines && `The last ${SHOWN.lines} are shown; search to reach the others.`,
    buffer.dropped > 0 && `${count(buffer.dropped, "older line")} made room.`,
    isPaused && `Paused, with ${count(seen - drawn, "new line")}.`,
  ];
  return (
    <>
      <search class="filters">
        <input
          type="search"
          value={search}
          maxlength={200}
          autocomplete="off"
          autocapitalize="none"
          spellcheck={false}
          aria-label="Search the logs"
          placeholder="Search the logs"
          onInput={(event) => setQuery({ q: event.currentTarget.value })}
        />
        {children}
        <button type="button" onClick={() => setPausedOn(isPaused ? undefined : buffer)}>
          {isPaused ? "Follow the logs" : "Pause the logs"}
        </button>
      </search>
      <Lines lines={matching.slice(-SHOWN.lines)} needle={needle} withNode={nodes.length > 1} isPaused={isPaused} />
      <p class="note quiet">{facts.filter(Boolean).join(" ")}</p>
      <ul class="followed" aria-label="Streams">
        {nodes.toSorted().map((node) => (
          <Follower key={`${node} ${question}`} {...{ env, stack, node, service, buffer }} />
        ))}
      </ul>
    </>
  );
}

/** It stays at its end, unless the reader has scrolled away from there. */
function Lines({
  lines,
  needle,
  withNode,
  isPaused,
}: {
  lines: readonly Line[];
  needle: string;
  withNode: boolean;
  isPaused: boolean;
}): VNode {
  const box = useRef<HTMLDivElement>(null);
  const old = box.current;
  const wasAtEnd = !old || old.scrollHeight - old.scrollTop - old.clientHeight < 30;
  useLayoutEffect(() => {
    if (wasAtEnd) box.current?.scrollTo(0, box.current.scrollHeight);
  });
  useLayoutEffect(() => {
    if (!isPaused) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [isPaused]);
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: a box that scrolls must be reachable by keyboard
    <div ref={box} class="card log" role="log" aria-label="Logs" aria-live="off" tabIndex={0}>
      {lines.map(({ id, at, node, service, stream, text }) => {
        const time = new Date(`${at.slice(0, 23)}Z`);
        return (
          <div key={id} class={service ? stream : "own"}>
            <span class="quiet" title={at}>
              {Number.isNaN(+time) ? at : TIME.format(time)} {withNode && `${node} `}
              <b>{service ?? "tugd"}</b>
            </span>{" "}
            <span>{marked(text.length > SHOWN.chars ? `${text.slice(0, SHOWN.chars)}…` : text, needle)}</span>
          </div>
        );
      })}
    </div>
  );
}

function marked(text: string, needle: string): ComponentChildren {
  const at = needle ? text.toLowerCase().indexOf(needle) : -1;
  if (at < 0) return text;
  const end = at + needle.length;
  return [text.slice(0, at), <mark key="found">{text.slice(at, end)}</mark>, text.slice(end)];
}

type FollowerProps = Pick<LogsProps, "env" | "stack" | "service"> & { node: string; buffer: LogBuffer };

/** It outlasts the restart of a hub or an agent, and goes on after the last line that it had. */
function Follower({ env, stack, node, service, buffer }: FollowerProps): VNode {
  const [[state, word, detail], setState] = useState<[string, string, string?]>(["pending", "asking"]);
  useEffect(() => {
    const following = new AbortController();
    const { signal } = following;
    let after: string | undefined;
    let misses = 0;
    let note: string | undefined;
    const onOutput = (output: Output): void => {
      if (output.type === "note") {
        note = output.text;
        setState(["pending", "asking", note]);
      } else if (output.type === "ready") note = undefined;
      else if (output.type === "caught_up") {
        misses = 0;
        setState(["online", "following", note ?? ""]);
      } else if (output.type === "lines") {
        for (const { at } of output.lines) if (at > (after ?? "")) after = at;
        buffer.add(node, output.lines);
      }
    };
    const follow = (): void => {
      if (signal.aborted) return;
      const task = {
        kind: "logs",
        stack,
        service,
        follow: true,
        after,
        lines: after ? undefined : PAST_LINES,
      } as const;
      openTask({ env, node }, { task }, { signal, onOutput }).result.then(
        () => setState(["stopped", "ended"]),
        (error) => {
          if (signal.aborted) return;
          setState(["failed", isFinal(error) ? "not following" : "trying again", problemOf(error)]);
          if (!isFinal(error)) setTimeout(follow, backoffMs(++misses, RETRY, Math.random));
        },
      );
    };
    follow();
    return () => following.abort();
  }, [env, stack, node, service, buffer]);
  return (
    <li>
      {node} <Badge state={state}>{word}</Badge> {detail && <Prose text={detail} />}
    </li>
  );
}
