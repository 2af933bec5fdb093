export const EPOCH_MS = Date.UTC(2030, 0, 1);

// Taken before the platform's is replaced. It runs once every promise that can go on has done so.
const realImmediate = setImmediate;
const TURNS_AT_ONCE = 64;

interface Step {
  readonly atMs: number;
  readonly order: number;
  run: (() => void) | undefined;
}

const earlier = (a: Step, b: Step) => a.atMs < b.atMs || (a.atMs === b.atMs && a.order < b.order);

/** Simulated time. It stands still while code runs, and then jumps to the next step. */
export class Scheduler {
  nowMs = 0;
  steps = 0;
  readonly #heap: Step[] = [];
  #made = 0;

  /** Gives the function that cancels it. */
  after(ms: number, run: () => void) {
    const step: Step = { atMs: this.nowMs + Math.max(0, Math.ceil(ms)), order: this.#made++, run };
    const heap = this.#heap;
    let at = heap.length;
    for (; at > 0 && earlier(step, heap[(at - 1) >> 1]); at = (at - 1) >> 1) heap[at] = heap[(at - 1) >> 1];
    heap[at] = step;
    return () => {
      step.run = undefined;
    };
  }

  sleep(ms: number) {
    return new Promise<void>((resolve) => this.after(ms, resolve));
  }

  /** Takes steps until `work` has ended. `check` follows each of them, and ends the run by throwing. */
  drive<T>(work: Promise<T>, check: () => Promise<void> | void = () => {}): Promise<T> {
    return new Promise((resolve, reject) => {
      let ended = false;
      let over = false;
      const end = () => {
        ended = true;
      };
      work.then(end, end);
      let queued = 0;
      const fail = (error: unknown) => {
        over = true;
        reject(error);
      };
      const advance = () => {
        over = ended;
        if (ended) resolve(work);
        else this.#step();
      };
      const turn = () => {
        if (over) return;
        if (--queued === 0) queueTurns();
        try {
          const checking = check();
          if (checking) checking.then(advance).catch(fail);
          else advance();
        } catch (error) {
          fail(error);
        }
      };
      // Node settles all promises between two immediates of one batch too, and so polls the system far less often.
      const queueTurns = () => {
        for (; queued < TURNS_AT_ONCE; queued++) realImmediate(turn);
      };
      queueTurns();
    });
  }

  #step() {
    let step = this.#take();
    while (!step.run) step = this.#take();
    this.nowMs = step.atMs;
    this.steps++;
    step.run();
  }

  #take() {
    const heap = this.#heap;
    const [first] = heap;
    const last = heap.pop();
    if (!last) throw new Error("Nothing is left to happen, so something waits for the real world");
    let at = 0;
    for (let child = 1; child < heap.length; child = 2 * at + 1) {
      if (child + 1 < heap.length && earlier(heap[child + 1], heap[child])) child++;
      if (!earlier(heap[child], last)) break;
      heap[at] = heap[child];
      at = child;
    }
    if (heap.length > 0) heap[at] = last;
    return first;
  }
}
