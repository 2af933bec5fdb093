import { useEffect, useState } from "preact/hooks";
import type { Task } from "../../protocol/tasks.ts";
import { problemOf } from "../data/api.ts";
import { hubNow } from "../data/clock.ts";
import { openTask } from "./task.ts";

/** One node's answer. With neither `result` nor `problem`, it is still being asked. */
export interface Asked<Result> {
  readonly node: string;
  readonly result?: Result;
  readonly problem?: string;
  readonly at?: number;
}

/** Asks each node once, and again when `round` changes. A task is work for the node, so nothing here polls. */
export function useAsked<Result>(env: string, nodes: readonly string[], task: Task, round: unknown): Asked<Result>[] {
  const key = JSON.stringify([env, nodes.toSorted(), task, round]);
  const [answers, setAnswers] = useState<ReadonlyMap<string, Asked<Result> & { key: string }>>(new Map());
  // biome-ignore lint/correctness/useExhaustiveDependencies: the key stands for all that the question depends on
  useEffect(() => {
    const asking = new AbortController();
    const { signal } = asking;
    for (const node of nodes) {
      void openTask<Result>({ env, node }, { task }, { signal })
        .result.then(
          (result) => ({ result, at: hubNow() }),
          (error) => ({ problem: problemOf(error) }),
        )
        .then((answer) => signal.aborted || setAnswers((all) => new Map(all).set(node, { key, node, ...answer })));
    }
    return () => asking.abort();
  }, [key]);
  return nodes.toSorted().map((node) => {
    const answer = answers.get(node);
    return answer?.key === key ? answer : { node };
  });
}
