// What every action is: some fields, a dry run by the hub, and the request that the dry run has rehearsed.
import { someOf } from "../../core/text.ts";
import type { Known } from "../data/contracts.ts";
import { store } from "../data/store.ts";

/** A route by its method and path, as `/v1/rights` names it. */
export type RouteName<Contract = Known> = Contract extends {
  method: infer Method extends string;
  path: infer Path extends string;
}
  ? `${Method} ${Path}`
  : never;

export interface Field {
  readonly name: string;
  readonly label: string;
  /** A `secret` is no part of the dry run. A `tick` has the value `on`, or none. */
  readonly kind?: "secret" | "tick";
  /** Each with its words. */
  readonly choices?: readonly (readonly [value: string, label: string])[];
  readonly initial?: string | undefined;
  readonly hint?: string;
  /** There is no dry run until it has a value. */
  readonly required?: boolean;
}

export type Values = Readonly<Record<string, string | undefined>>;

/** One thing that will happen, or has. */
export interface Line {
  readonly subject?: string | undefined;
  readonly state?: string | undefined;
  readonly text: string;
  /** What a container wrote last. */
  readonly log?: string | undefined;
}

export interface Outcome {
  readonly lines: readonly Line[];
  /** A command for the operator to take elsewhere. */
  readonly paste?: string;
  readonly link?: { readonly href: string; readonly label: string } | undefined;
}

export interface Running {
  readonly values: Values;
  /** Fires when the dialog closes. */
  readonly signal: AbortSignal;
  /** `stop` ends work that would outlast the dialog. */
  tell(lines: readonly Line[], stop?: () => void): void;
}

export interface Outlook {
  readonly lines: readonly Line[];
  readonly warnings?: readonly string[];
  /** What cannot be undone, and the name that must be typed for it. */
  readonly stakes?: { readonly text: string; readonly name: string } | undefined;
  /** Absent if there is nothing to do. */
  readonly run?: ((running: Running) => Promise<Outcome>) | undefined;
}

/** It is made from what is on screen, and keeps that version however long its dialog is open. */
export interface Action {
  /** On its button, and on the one that confirms it. */
  readonly label: string;
  readonly title: string;
  readonly route: RouteName;
  /** Why it cannot be done now, whoever asks. */
  readonly obstacle?: string | false | undefined;
  readonly fields?: readonly (Field | false)[];
  rehearse(values: Values, signal: AbortSignal): Promise<Outlook>;
}

/** The action whose dialog is open. It outlives its button, which may go with the very change that it makes. */
export const opened = store<Action | undefined>(undefined);

/** Nodes that have the same to say share a line. */
export function byNodes(each: readonly (Omit<Line, "subject"> & { readonly node: string })[]): Line[] {
  const groups = new Map<string, { line: Line; nodes: string[] }>();
  for (const { node, ...line } of each) {
    const key = JSON.stringify(line);
    if (!groups.get(key)?.nodes.push(node)) groups.set(key, { line, nodes: [node] });
  }
  return [...groups.values()].map(({ line, nodes }) => ({ ...line, subject: someOf(nodes) }));
}
