// Node's own signals are event targets that can be sent to another thread. Making and firing them took a twentieth of a run.

type Listener = () => void;

const ABORTED = new DOMException("This operation was aborted", "AbortError");
const TIMED_OUT = new DOMException("The operation was aborted due to timeout", "TimeoutError");

/** As much of `AbortSignal` as tugd uses. */
export class Signal {
  aborted = false;
  reason: unknown;
  readonly #listeners = new Set<Listener>();
  readonly #followers: Signal[] = [];

  static abort(reason: unknown = ABORTED) {
    const signal = new Signal();
    signal.fire(reason);
    return signal;
  }

  static any(sources: Signal[]) {
    const fired = sources.find(({ aborted }) => aborted);
    if (fired) return Signal.abort(fired.reason);
    const signal = new Signal();
    for (const source of sources) source.#followers.push(signal);
    return signal;
  }

  /** Node's own would wait in real time. */
  static timeout(ms: number) {
    const signal = new Signal();
    setTimeout(() => signal.fire(TIMED_OUT), ms);
    return signal;
  }

  addEventListener(_type: "abort", listener: Listener) {
    this.#listeners.add(listener);
  }

  removeEventListener(_type: "abort", listener: Listener) {
    this.#listeners.delete(listener);
  }

  setMaxListeners() {}

  throwIfAborted() {
    if (this.aborted) throw this.reason;
  }

  /** Every signal that follows this one is aborted before any listener hears of it. */
  fire(reason: unknown) {
    const fired: Signal[] = [];
    this.#mark(reason, fired);
    for (const signal of fired) for (const listener of signal.#listeners) listener();
  }

  #mark(reason: unknown, fired: Signal[]) {
    if (this.aborted) return;
    this.aborted = true;
    this.reason = reason;
    fired.push(this);
    for (const follower of this.#followers) follower.#mark(reason, fired);
  }
}

export class Controller {
  readonly signal = new Signal();

  abort(reason: unknown = ABORTED) {
    this.signal.fire(reason);
  }
}
