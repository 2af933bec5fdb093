import { tail } from "../../../core/text.ts";
import type { Container } from "../../../platform/engine/engine.ts";
import type { Stack } from "../stack.ts";

const LINES = 60;
const MAX_BYTES = 16 * 1024;
const MAX_CONTAINERS = 6;

/** The last 60 lines that these containers wrote, shared between them, and redacted. */
export async function containerLogs({ node }: Stack, containers: readonly Container[]): Promise<string> {
  const shown = containers.slice(0, MAX_CONTAINERS);
  const parts = await Promise.all(
    shown.map(async ({ id, name }) => {
      const text = await node.engine.logs(id, Math.floor(LINES / shown.length)).catch(() => "");
      // Redacted before it is cut, so that no cut can halve a secret.
      return (
        text.trim() &&
        `--- ${name} ---\n${tail(node.redactor.redactOutput(text.trimEnd()), Math.floor(MAX_BYTES / shown.length))}\n`
      );
    }),
  );
  return parts.join("");
}
