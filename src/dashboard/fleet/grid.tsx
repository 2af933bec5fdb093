import type { VNode } from "preact";
import type { Grid, GridCell } from "../../protocol/grid.ts";
import { Badge, toneOf } from "../parts/badge.tsx";
import { Age, count, labelsOf, NodeLink, Quiet, StackLink } from "../parts/text.tsx";
import { href, type Query } from "../place.ts";

type Row = Grid["rows"][number];

export function GridTable({ grid: { rows, columns }, query }: { grid: Grid; query: Query }): VNode {
  const stacks = columns.map((stack, at) => {
    const [env, ...others] = new Set(rows.filter(({ cells }) => cells[at]).map(({ env_id }) => env_id));
    return (
      <th key={stack} scope="col" class="stack">
        {env && others.length === 0 ? (
          <StackLink env={env} stack={stack} />
        ) : (
          <a href={href([], { ...query, stack })}>{stack}</a>
        )}
      </th>
    );
  });
  return (
    <div class="card scroll">
      <table class="grid" aria-label="Nodes by stacks">
        <thead>
          <tr>
            <th scope="col">Node</th>
            <th scope="col">Environment</th>
            <th scope="col">Seen</th>
            {stacks}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={row.node_id}>
              <th scope="row">
                <NodeLink node={row.node_id} />
                {row.state !== "online" && <Badge state={row.state} />}
                <small>{labelsOf(row.labels)}</small>
              </th>
              <td>{row.env_id}</td>
              <td>
                <Age at={row.seen_at} />
              </td>
              {columns.map((stack, at) => (
                <td key={stack} class="stack">
                  <Cell row={row} stack={stack} cell={row.cells[at]} />
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** Tab goes from node to node; the arrow keys reach the cells. */
function Cell({ row, stack, cell }: { row: Row; stack: string; cell: GridCell | null | undefined }): VNode | null {
  if (!cell) return null;
  const { state, code, running_sha, health } = cell;
  // `failed` alone does not say whether the release before still serves.
  const runs = running_sha
    ? [running_sha.slice(0, 7), health !== state && health].filter(Boolean).join(" ")
    : "nothing runs";
  return (
    <a
      class={`cell ${toneOf(state)}`}
      href={href(["stacks", row.env_id, stack], { node: row.node_id })}
      tabIndex={-1}
      aria-label={`${stack} on ${row.node_id}: ${state}`}
    >
      <b>{state}</b>
      {code && <small>{code}</small>}
      <small>{runs}</small>
    </a>
  );
}

export function Pager({ grid: { page, pages, columns_left_out }, query }: { grid: Grid; query: Query }): VNode {
  const step = (to: number, label: string): VNode | false =>
    to >= 1 &&
    to <= pages && (
      <a class="button" href={href([], { ...query, page: to })}>
        {label}
      </a>
    );
  return (
    <nav class="pager" aria-label="Pages">
      {columns_left_out > 0 && (
        <Quiet>{count(columns_left_out, "more stack")} not shown; choose one in the filter.</Quiet>
      )}
      {step(page - 1, "Previous")}
      {pages > 1 && <Quiet>{`Page ${page} of ${pages}`}</Quiet>}
      {step(page + 1, "Next")}
    </nav>
  );
}
