import type { TenancyTables } from "./tables.ts";

type VarRow = TenancyTables["vars"];

/** Gives each node's values of `names`: node over environment, and within each, this stack over all stacks. */
export function varsResolver(
  rows: readonly VarRow[],
  stack: string,
): (nodeId: string, names: readonly string[]) => Record<string, string> {
  const values = new Map(rows.map((row) => [`${row.node_id}/${row.stack}/${row.name}`, row.value]));
  return (nodeId, names) =>
    Object.fromEntries(
      names.toSorted().flatMap((name) => {
        const scopes = [`${nodeId}/${stack}`, `${nodeId}/`, `/${stack}`, "/"];
        const value = scopes.map((scope) => values.get(`${scope}/${name}`)).find((found) => found !== undefined);
        return value === undefined ? [] : [[name, value]];
      }),
    );
}
