import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { Empty } from "./page.tsx";
import { count } from "./text.tsx";

const ROWS_AT_ONCE = 100;

interface TableProps<T> {
  header: readonly string[];
  items: readonly T[];
  /** One cell for each name in the header. */
  row: (item: T) => ComponentChildren[];
  /** With it, the focus goes with a row that changes places. */
  keyOf?: (item: T) => string | number;
  /** The words for having no rows. */
  none?: ComponentChildren;
  /** For items that the hub has paged already. */
  whole?: boolean;
}

/** So that the arrow keys reach its last columns, even if it has no link. */
function focusableWhileTooWide(box: HTMLElement | null): (() => void) | undefined {
  if (!box?.firstElementChild) return undefined;
  const observer = new ResizeObserver(() => {
    if (box.scrollWidth > box.clientWidth) box.tabIndex = 0;
    else box.removeAttribute("tabindex");
  });
  for (const element of [box, box.firstElementChild]) observer.observe(element);
  return () => observer.disconnect();
}

/** On a phone each row becomes a list of facts. A long table begins with its first rows, and gives more when asked. */
export function Table<T>({ header, items, row, keyOf, none, whole }: TableProps<T>): VNode {
  const [limit, setLimit] = useState(whole ? Number.POSITIVE_INFINITY : ROWS_AT_ONCE);
  if (items.length === 0) return <Empty>{none}</Empty>;
  return (
    <>
      <div ref={focusableWhileTooWide} class="card scroll">
        <table class="rows">
          <thead>
            <tr>
              {header.map((name) => (
                <th key={name} scope="col">
                  {name}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {items.slice(0, limit).map((item, at) => (
              <tr key={keyOf?.(item) ?? at}>
                {row(item).map((cell, column) => (
                  <td key={header[column]} data-label={header[column]}>
                    {cell}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {items.length > limit && (
        <div class="pager">
          <button type="button" onClick={() => setLimit(limit * 2)}>
            Show {count(Math.min(limit, items.length - limit), "more row")}
          </button>
        </div>
      )}
    </>
  );
}
