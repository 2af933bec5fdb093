import { get } from "node:http";
import { createInterface } from "node:readline";
import type { Host } from "../../lab/index.ts";

interface Run {
  node: string;
  stack: string;
  id: string;
  fromMs: number;
  toMs: number;
}

/** Learns when containers ran from the engines' own events, and from nothing that tugd says. */
export function createObserver() {
  const runs: Run[] = [];

  function note(node: string, { Action, Actor, timeNano }) {
    const atMs = timeNano / 1e6;
    const open = runs.find(({ id, toMs }) => id === Actor.ID && toMs === Infinity);
    if (open) open.toMs = atMs;
    const stack = Actor.Attributes["com.docker.compose.project"];
    if (Action === "start") runs.push({ node, stack, id: Actor.ID, fromMs: atMs, toMs: Infinity });
  }

  return {
    /** Follows an engine, from its own start until it stops. Call it again once the engine is back. */
    watch(node: string, { socketPath }: Host) {
      const filters = encodeURIComponent(JSON.stringify({ type: ["container"], event: ["start", "die"] }));
      return new Promise<void>((resolve, reject) => {
        get({ socketPath, path: `/events?since=1&filters=${filters}`, agent: false }, (events) => {
          createInterface(events)
            .on("line", (line) => note(node, JSON.parse(line)))
            .on("error", () => {});
          resolve();
        }).on("error", reject);
      });
    },
    /** The host has lost power, so whatever it ran has ended, with or without an event. */
    poweredOff(node: string) {
      for (const run of runs) if (run.node === node) run.toMs = Math.min(run.toMs, Date.now());
    },
    /** The nodes on which the stack started, in order, with restarts on one node folded. */
    path: (stack: string) =>
      runs
        .filter((run) => run.stack === stack)
        .sort((a, b) => a.fromMs - b.fromMs)
        .map(({ node }) => node)
        .filter((node, index, all) => node !== all[index - 1]),
    /** The stacks that ran on two hosts at any one moment. */
    ranTwice() {
      const overlap = (a: Run, b: Run) =>
        a.stack === b.stack && a.node !== b.node && a.fromMs < b.toMs && b.fromMs < a.toMs;
      return [...new Set(runs.filter((a) => runs.some((b) => overlap(a, b))).map(({ stack }) => stack))];
    },
  };
}
