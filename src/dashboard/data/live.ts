// Asks the hub again and again, and knows of each answer how old it is and whether it can still be trusted.
import { useLayoutEffect, useState } from "preact/hooks";
import { isFinal, problemOf } from "./api.ts";
import { hubNow } from "./clock.ts";
import { store } from "./store.ts";

const EVERY_MS = 2000;
const PATIENCE_MS = 5000;

export interface Live<T> {
  /** The last answer. It stays when the hub falls silent, and goes when the hub refuses. */
  readonly data?: T | undefined;
  /** When it came, by the hub's clock. */
  readonly at?: number | undefined;
  /** Why the last question got no data. */
  readonly problem?: string | undefined;
  /** The hub has failed to answer in time. */
  readonly stale: boolean;
}

export interface LiveOptions {
  /** From an answer to the next question. */
  readonly everyMs?: number;
  /** How long an answer may take before the last one counts as stale. */
  readonly patienceMs?: number;
  /** Shows the answer to the question before until the new one comes, as suits a filter. */
  readonly keep?: boolean;
  /** The rest of the page stays live without it, so its own part must show its age. */
  readonly aside?: boolean;
}

/** The answers on the page that are stale. While there is one, the page is grey. */
export const staleAnswers = store<readonly Live<unknown>[]>([]);

/** How many parts of the page have yet to get their first answer. */
export const unanswered = store(0);

const askAgain = new EventTarget();

/** Has every part of the page ask now, as after an action. */
export function refresh(): void {
  askAgain.dispatchEvent(new Event("now"));
}
document.addEventListener("visibilitychange", refresh);

/**
 * `question` holds whatever `load` depends on, as JSON; `pending` is true until it has been answered. Nothing is
 * remembered once the component is gone.
 */
export function useLive<T>(
  load: (signal: AbortSignal) => Promise<T>,
  question: readonly unknown[],
  options: LiveOptions = {},
): Live<T> & { readonly pending: boolean } {
  const key = JSON.stringify(question);
  const [shown, setShown] = useState<{ key?: string; live: Live<T> }>({ live: { stale: false } });
  const live = shown.key === key || options.keep ? shown.live : { stale: false };
  // biome-ignore lint/correctness/useExhaustiveDependencies: the key stands for all that the question depends on
  useLayoutEffect(() => poll(load, options, live, (next) => setShown({ key, live: next })), [key]);
  useLayoutEffect(() => {
    if (!live.stale || options.aside) return;
    staleAnswers.set([...staleAnswers.get(), live]);
    return () => staleAnswers.set(staleAnswers.get().filter((other) => other !== live));
  }, [live, options.aside]);
  const pending = shown.key !== key;
  useLayoutEffect(() => {
    if (!pending || options.aside) return;
    unanswered.set(unanswered.get() + 1);
    return () => unanswered.set(unanswered.get() - 1);
  }, [pending, options.aside]);
  return { ...live, pending };
}

function poll<T>(
  load: (signal: AbortSignal) => Promise<T>,
  { everyMs = EVERY_MS, patienceMs = PATIENCE_MS }: LiveOptions,
  first: Live<T>,
  show: (live: Live<T>) => void,
): () => void {
  let live = first;
  let asking: AbortController | undefined;
  let timer: number | undefined;
  // By the wall clock, since timers stand still while a laptop sleeps.
  let dueAt = Date.now() + patienceMs;

  function set(next: Live<T>): void {
    live = next;
    show(next);
  }

  function checkAge(): void {
    if (!live.stale && Date.now() > dueAt) set({ ...live, stale: true, problem: "The hub does not answer." });
  }

  async function ask(): Promise<void> {
    clearTimeout(timer);
    asking?.abort();
    if (document.hidden) return;
    checkAge();
    asking = new AbortController();
    const { signal } = asking;
    const next = await load(signal).then(
      (data): Live<T> => ({ data, at: hubNow(), stale: false }),
      (error): Live<T> => ({ ...(!isFinal(error) && live), problem: problemOf(error), stale: !isFinal(error) }),
    );
    if (signal.aborted) return;
    dueAt = Date.now() + everyMs + patienceMs;
    timer = window.setTimeout(ask, next.stale ? Math.min(everyMs, EVERY_MS) : everyMs);
    set(next);
  }

  const watch = setInterval(checkAge, 500);
  askAgain.addEventListener("now", ask);
  void ask();
  return () => {
    askAgain.removeEventListener("now", ask);
    clearInterval(watch);
    clearTimeout(timer);
    asking?.abort();
  };
}
