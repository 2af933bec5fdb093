import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Grid, GridCell } from "../../protocol/grid.ts";
import { Badge, toneOf } from "../parts/badge.tsx";
import { PageLink, Pager } from "../parts/pager.tsx";
import { Age, count, labelsOf, NodeLink, Quiet } from "../parts/text.tsx";
import { href, type Query } from "../place.ts";

type Row = Grid["rows"][number];

export function GridTable({ grid, query }: { grid: Grid; query: Query }): VNode {
  const { rows, columns, page, pages, columns_left_out, envs } = grid;
  const box = useRef<HTMLDivElement>(null);
  // The hub puts what a filter asks for in the first rows and columns.
  // biome-ignore lint/correctness/useExhaustiveDependencies: it runs for each other question
  useLayoutEffect(() => box.current?.scrollTo(0, 0), [JSON.stringify(query), page]);
  return (
    <>
      <div ref={box} class="card scroll" data-paged>
        <table class="grid" aria-label="Nodes by stacks">
          <thead>
            <tr>
              <th scope="col">Node</th>
              {envs.length > 1 && (
                <th scope="col" class="fact">
                  Environment
                </th>
              )}
              <th scope="col" class="fact">
                Seen
              </th>
              {columns.map((stack) => (
                <th key={stack} scope="col" class="stack">
                  <a href={href([], { ...query, stack: stack === query.stack ? undefined : stack })}>{stack}</a>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr key={row.node_id}>
                <th scope="row">
                  <div>
                    <NodeLink node={row.node_id} />
                    {row.state !== "online" && <Badge state={row.state} />}
                    <small title={labelsOf(row.labels)}>{labelsOf(row.labels)}</small>
                  </div>
                </th>
                {envs.length > 1 && <td class="fact">{row.env_id}</td>}
                <td class="fact">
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
      <Pager>
        {columns_left_out > 0 && (
          <Quiet>{count(columns_left_out, "more stack")} not shown; choose one in the filter.</Quiet>
        )}
        {page > 1 && <PageLink to={{ page: page - 1 }}>Previous</PageLink>}
        {pages > 1 && <Quiet>{`Page ${page} of ${pages}`}</Quiet>}
        {page < pages && <PageLink to={{ page: page + 1 }}>Next</PageLink>}
      </Pager>
    </>
  );
}

/** Tab goes from node to node; the arrow keys reach the cells. */
function Cell({ row, stack, cell }: { row: Row; stack: string; cell: GridCell | null | undefined }): VNode | null {
  if (!cell) return null;
  const { state, code, running_sha, health, trouble } = cell;
  // `failed` alone does not say whether the release before still serves.
  const runs = running_sha
    ? [running_sha.slice(0, 7), health !== state && health].filter(Boolean).join(" ")
    : "nothing runs";
  // Such as a healthy stack whose backup fails, or one that waits while its old release is unhealthy.
  const isFlagged = trouble && !["bad", "warn"].includes(toneOf(state));
  const more = isFlagged ? "needs a look" : runs;
  return (
    <a
      class={`cell ${isFlagged ? "warn" : toneOf(state)}`}
      href={href(["stacks", row.env_id, stack], { node: row.node_id })}
      tabIndex={-1}
      title={code ?? undefined}
      aria-label={`${stack} on ${row.node_id}: ${state} ${more}`}
    >
      <b>{state}</b> <small>{more}</small>
    </a>
  );
}
