// The tasks that an agent has taken, from the hub or by the clock. All the rest of this folder is loaded with the first.
import { toFailure } from "../../core/failure.ts";
import type { Agent } from "../agent/agent.ts";

export interface TakenOptions {
  /** Ends every task. */
  readonly signal: AbortSignal;
  /** A task may have changed this stack. */
  onChange(stack: string): void;
}

export class TakenTasks {
  readonly #options: TakenOptions;
  readonly #running = new Map<string, Promise<void>>();
  readonly #followers = new Set<string>();
  readonly #answered = new Map<string, number>();
  /** How many have come so far. */
  count = 0;

  constructor(options: TakenOptions) {
    this.#options = options;
  }

  get isBusy(): boolean {
    return this.#running.size > 0;
  }

  /** Busy with more than followed logs. Those may be cut off, for a follower dials again and misses no line. */
  get isAtWork(): boolean {
    return this.#running.size > this.#followers.size;
  }

  /** A reply names a task until the hub has given it out, and the hub gives it out once. So asking again is safe. */
  take(agent: Agent, ids: readonly string[] = []): void {
    const { signal, onChange } = this.#options;
    for (const id of ids) {
      if (this.#running.has(id) || signal.aborted) continue;
      const others = this.#running.size;
      const onStart = (): void => void this.count++;
      const onFollow = (): void => void this.#followers.add(id);
      const served = import("./serve.ts")
        .then(({ takeFromHub }) => takeFromHub(agent, id, { signal, others, onChange, onStart, onFollow }))
        .catch((error: unknown) => agent.node.log.warn(`A task could not be taken. ${toFailure(error)}`))
        .finally(() => {
          this.#running.delete(id);
          this.#followers.delete(id);
        });
      this.#running.set(id, served);
    }
  }

  /** Runs other work that a reply asks for, once for each `question` about a `subject`. */
  answer(agent: Agent, subject: string, question: number, work: (signal: AbortSignal) => Promise<void>): void {
    const { signal } = this.#options;
    if (this.#answered.get(subject) === question || this.#running.has(subject) || signal.aborted) return;
    this.#answered.set(subject, question);
    const served = work(signal)
      .catch(
        (error: unknown) =>
          void (signal.aborted || agent.node.log.warn(`The hub got no answer on ${subject}. ${toFailure(error)}`)),
      )
      .finally(() => this.#running.delete(subject));
    this.#running.set(subject, served);
  }

  has(id: string): boolean {
    return this.#running.has(id);
  }

  /** Runs work of the agent's own, unless that is under way. A tick has another round after it. */
  beside({ node }: Agent, id: string, work: (signal: AbortSignal) => Promise<void>): void {
    const { signal } = this.#options;
    if (this.#running.has(id) || signal.aborted) return;
    const served = work(signal)
      .catch((error: unknown) => void (signal.aborted || node.log.warn(String(toFailure(error)))))
      .finally(() => {
        this.#running.delete(id);
        this.count++;
      });
    this.#running.set(id, served);
  }

  /** Carries out the backup or the proof that a stack's plan has begun, unless that is under way. */
  backUp({ node }: Agent, stack: string): void {
    const { signal, onChange } = this.#options;
    const id = `backup of ${stack}`;
    if (this.#running.has(id) || signal.aborted) return;
    const served = import("../stack/backup/run.ts")
      .then(({ runBegun }) => runBegun(node, stack, signal))
      .catch((error: unknown) => void (signal.aborted || node.log.warn(String(toFailure(error)), { stack })))
      .then((hasEnded) => {
        this.#running.delete(id);
        if (!hasEnded) return;
        this.count++;
        onChange(stack);
      });
    this.#running.set(id, served);
  }

  async idle(): Promise<void> {
    while (this.isBusy) await Promise.all(this.#running.values());
  }
}
