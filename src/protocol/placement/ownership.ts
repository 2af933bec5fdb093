import type { Ownership } from "./authority.ts";

/** A stack may be called `constructor`, so names are never looked up along the prototype chain. */
export function own<T>(record: Readonly<Record<string, T>>, name: string): T | undefined {
  return Object.hasOwn(record, name) ? record[name] : undefined;
}

/** The nodes that may run a stack, the primary first; `undefined` when the stack is not placed. */
export function ownersOf(plan: Ownership, stack: string): string[] | undefined {
  return own(plan.deployments, stack)?.instances.map(({ node }) => node);
}

export function isRegistered(plan: Ownership, node: string): boolean {
  return Object.hasOwn(plan.nodes, node);
}

export function isOwner(plan: Ownership, stack: string, node: string): boolean {
  return ownersOf(plan, stack)?.includes(node) ?? false;
}

/** The stacks that the plan gives to a node. */
export function stacksOf(plan: Ownership, node: string): string[] {
  return Object.keys(plan.deployments).filter((stack) => isOwner(plan, stack, node));
}

/** The stack is placed, and given to others. */
export function isExcluded(plan: Ownership, stack: string, node: string): boolean {
  return ownersOf(plan, stack)?.includes(node) === false;
}

export function withoutFinalSlash(url: string): string {
  let end = url.length;
  while (url[end - 1] === "/") end--;
  return url.slice(0, end);
}
