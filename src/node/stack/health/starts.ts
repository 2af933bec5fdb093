import type { ContainerDetails, EngineHistory } from "../../../platform/engine/engine.ts";
import type { Node } from "../node.ts";
import { runOf } from "./runs.ts";

/** The longest that an engine is taken to need from stamping a start until the process runs. */
const SLOWEST_START_MS = 60_000;

/** From Engine 27 on, `StartedAt` is stamped before the process is made. The `start` event follows it. */
export function processStartMs({ id, startedAtMs }: ContainerDetails, { events, whole }: EngineHistory): number {
  const start = events.findLast(({ containerId, action }) => containerId === id && action === "start");
  // An event that is forgotten came before all that are remembered.
  const atMs = start?.atMs ?? (whole ? 0 : Math.min(events[0]?.atMs ?? 0, startedAtMs + SLOWEST_START_MS));
  return Math.max(startedAtMs, atMs);
}

/** Tells for how long containers' processes have run, over the course of one wait. */
export class Uptimes {
  readonly #node: Pick<Node, "engine" | "clock">;
  readonly #settleMs: number;
  /** On the clock that is never set. */
  readonly #sinceMs = new Map<string, number>();

  constructor(node: Pick<Node, "engine" | "clock">, settleMs: number) {
    this.#node = node;
    this.#settleMs = settleMs;
  }

  async learn(containers: readonly ContainerDetails[]): Promise<void> {
    const { engine, clock } = this.#node;
    const fresh = containers.filter((one) => one.state === "running" && !this.#sinceMs.has(runOf(one)));
    const matters = ({ health, startedAtMs }: ContainerDetails): boolean =>
      health !== "healthy" && this.#settleMs > 0 && clock.now() - startedAtMs < this.#settleMs + SLOWEST_START_MS;
    const history = fresh.some(matters) ? await engine.history() : undefined;
    for (const container of fresh) {
      const startMs = history ? processStartMs(container, history) : container.startedAtMs;
      // A clock that is set back puts a start in the future. The container has been up at least since it was first seen.
      this.#sinceMs.set(runOf(container), clock.elapsed() - Math.max(0, clock.now() - startMs));
    }
  }

  of(container: ContainerDetails): number {
    const nowMs = this.#node.clock.elapsed();
    return nowMs - (this.#sinceMs.get(runOf(container)) ?? nowMs);
  }
}
