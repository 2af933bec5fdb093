// With `interval: 5m` the engine would say nothing for five minutes, and before Engine 25 no setting brings its first
// check forward. So tugd runs the same command itself, and leaves the container as its author wrote it.
import type { HealthCheck } from "../../../platform/engine/engine.ts";
import type { LockedStack } from "../stack.ts";
import { hasLongInterval } from "./deadlines.ts";
import { containerOfRun, type Observed, runOf } from "./runs.ts";

/** What newer engines take during a start period. */
const PROBE_EVERY_MS = 5000;
/** A slower probe goes on in the background, so that a crash elsewhere is still seen at once. */
const PATIENCE_MS = 1000;

interface Probed {
  dueMs: number;
  passed: boolean;
  complaint: string;
}

/** Tries the checks that have a long interval. A failure decides nothing: the container may still be starting. */
export class Probes {
  readonly #stack: LockedStack;
  readonly #signal: AbortSignal;
  readonly #runs = new Map<string, Probed>();

  constructor(stack: LockedStack, signal: AbortSignal) {
    this.#stack = stack;
    this.#signal = signal;
  }

  /** Probes those of `settled` that are due. They have been up for `settle_s`, so no pass comes just before a crash. */
  async probe(settled: readonly Observed[]): Promise<void> {
    const { clock } = this.#stack.node;
    const begun = settled.flatMap((container) => {
      const { health, check } = container;
      const isDue = (this.#runs.get(runOf(container))?.dueMs ?? 0) <= clock.elapsed();
      return health === "starting" && hasLongInterval(check) && isDue ? this.#try(container, check) : [];
    });
    if (begun.length === 0) return;
    const done = new AbortController();
    void Promise.all(begun).then(() => done.abort());
    await clock.sleep(PATIENCE_MS, done.signal).catch(() => undefined);
  }

  /** The container, as far as its probes tell. */
  judged(container: Observed): Observed {
    const probed = container.health === "starting" ? this.#runs.get(runOf(container)) : undefined;
    if (!probed) return container;
    return probed.passed ? { ...container, health: "healthy" } : { ...container, complaint: probed.complaint };
  }

  /** Keeps the passes for later looks, since the engine goes on saying `starting`. */
  async record(containers: readonly Observed[]): Promise<void> {
    const { passed } = this.#stack.journal;
    const fresh = [...this.#runs].flatMap(([run, probed]) => (probed.passed && !passed.includes(run) ? run : []));
    if (fresh.length === 0) return;
    const stays = (run: string): boolean =>
      containers.some(({ id }) => id === containerOfRun(run)) &&
      !fresh.some((other) => containerOfRun(other) === containerOfRun(run));
    // On a full disk the next look probes again.
    await this.#stack.record({ passed: [...passed.filter(stays), ...fresh] }).catch(() => undefined);
  }

  async #try(container: Observed, { command, timeoutMs }: HealthCheck): Promise<void> {
    const { engine, clock, redactor } = this.#stack.node;
    const run = runOf(container);
    const probed = { complaint: "", ...this.#runs.get(run), dueMs: Number.POSITIVE_INFINITY, passed: false };
    this.#runs.set(run, probed);
    // An engine that is away is named by the next look at the containers.
    const result = await engine.exec(container.id, { command, timeoutMs }, this.#signal).catch(() => undefined);
    probed.passed = result?.exitCode === 0;
    probed.complaint = redactor.redactOutput(result?.output ?? "").trim();
    if (!probed.passed) probed.dueMs = clock.elapsed() + PROBE_EVERY_MS;
  }
}
