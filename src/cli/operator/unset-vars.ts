import type { Packed } from "../../bundle/pack.ts";
import { someOf } from "../../core/text.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";

/** Asks the hub now. The answer names each of the `vars` that has no value for some nodes, and what they use instead. */
export async function unsetVars(
  hub: OperatorClient,
  env: string,
  { manifest, varDefaults }: Packed,
): Promise<(nodes: readonly string[]) => string[]> {
  if (manifest.vars.length === 0) return () => [];
  const { vars } = await hub.call(stackApi.listVars, { params: { env } });
  return (nodes) =>
    [...varDefaults].flatMap(([name, instead]) => {
      const rows = vars.filter((row) => row.name === name && (row.stack ?? manifest.stack) === manifest.stack);
      const setFor = new Set(rows.map(({ node_id }) => node_id));
      const lacking = nodes.filter((node) => !setFor.has(node));
      if (setFor.has(null) || (nodes.length > 0 && lacking.length === 0)) return [];
      const where = lacking.length < nodes.length ? `for ${someOf(lacking)}` : `in ${env}`;
      return [
        `${name} has no value ${where}, so ${instead}. Set one with \`tugd var set ${name}=VALUE --env ${env}\`.`,
      ];
    });
}
