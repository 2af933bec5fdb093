import { Failure, toFailure } from "../../core/failure.ts";
import { stackContainers } from "./health/unlabelled.ts";
import type { Node } from "./node.ts";
import { learnSecrets, stackOf } from "./stack.ts";
import { readStackLog } from "./state/stack-log.ts";

export interface StackLogs {
  /** What tugd did. */
  readonly log: string;
  readonly containers: { readonly name: string; readonly service: string; readonly log: string }[];
}

/** The ends of a stack's logs, redacted. It works with a damaged journal or no engine, which is when it is needed. */
export async function readLogs(
  node: Node,
  name: string,
  { lines, service }: { lines: number; service: string | undefined },
): Promise<StackLogs> {
  const stack = stackOf(node, name);
  await learnSecrets(stack);
  const all = await stackContainers(stack).catch((error: unknown) => {
    if (service) throw error;
    node.log.warn(String(toFailure(error)));
    return [];
  });
  const chosen = all.filter((container) => service === undefined || container.service === service);
  if (service !== undefined && chosen.length === 0) {
    const known = [...new Set(all.map((container) => container.service))].join(", ") || "none";
    throw new Failure("USAGE", `${name} has no container of the service ${service}.`, { remedy: `It has: ${known}.` });
  }
  const containers = await Promise.all(
    chosen.map(async ({ id, ...container }) => ({
      name: container.name,
      service: container.service,
      log: node.redactor.redactOutput(await node.engine.logs(id, lines)),
    })),
  );
  const own = (await readStackLog(node.disk, stack.paths)).trimEnd().split("\n");
  return { log: own.slice(-lines).join("\n"), containers };
}
