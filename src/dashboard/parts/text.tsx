// Small things that stand in a line of text.
import type { ComponentChildren, VNode } from "preact";
import { formatAge } from "../../core/duration.ts";
import { shortSha } from "../../core/text.ts";
import type { Commit } from "../../protocol/commit.ts";
import { commitLine } from "../../protocol/commit-text.ts";
import { useNow } from "../data/clock.ts";
import { href } from "../place.ts";

export function Quiet({ children }: { children: ComponentChildren }): VNode {
  return <span class="quiet">{children}</span>;
}

/** `3m ago`, or `in 3m`. It keeps counting. */
export function Age({ at }: { at: number | string | null | undefined }): VNode {
  const now = useNow();
  if (at === null || at === undefined) return <Quiet>never</Quiet>;
  const time = new Date(at);
  const ms = now - +time;
  return (
    <time datetime={time.toISOString()} title={time.toLocaleString()}>
      {ms < -2000 ? `in ${formatAge(-ms)}` : `${formatAge(ms)} ago`}
    </time>
  );
}

export function NodeLink({ node }: { node: string }): VNode {
  return <a href={href(["nodes", node])}>{node}</a>;
}

export function StackLink({ env, stack, node }: { env: string; stack: string; node?: string }): VNode {
  return <a href={href(["stacks", env, stack], { node })}>{stack}</a>;
}

export function Sha({ sha }: { sha: string | null | undefined }): VNode {
  return sha ? <code title={sha}>{shortSha(sha)}</code> : <Quiet>–</Quiet>;
}

export function CommitText({ commit }: { commit: Commit | undefined }): VNode | null {
  if (!commit) return null;
  return (
    <div class="quiet commit" title={commit.id}>
      {commitLine(commit)}
    </div>
  );
}

/** A sentence from the hub or a node. Its commands, in backticks, are set as code. */
export function Prose({ text }: { text: string }): VNode {
  return <>{text.split(/`(tugd [^`\n]+)`/).map((part, at) => (at % 2 ? <code key={at}>{part}</code> : part))}</>;
}

/** A code and its explanation. */
export function Reason({ code, detail }: { code?: string | null | undefined; detail: string }): VNode {
  return (
    <div class="prose">
      {code && !detail.startsWith(code) && <code>{code} </code>}
      <Prose text={detail} />
    </div>
  );
}

export function count(amount: number, noun: string): string {
  return `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
}

export function labelsOf(labels: Readonly<Record<string, string>>): string {
  return Object.entries(labels)
    .map((pair) => pair.join("="))
    .join(" ");
}
