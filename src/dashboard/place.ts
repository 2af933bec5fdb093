// The page's address is all in the hash, so it can be shared, and a proxy may put the hub under any path.
import { store } from "./data/store.ts";
import { leave } from "./position.ts";

export type Query = Readonly<Record<string, string | undefined>>;

export interface Place {
  readonly segments: readonly string[];
  readonly query: Query;
}

/** What a page gets: the segments after its name, and the query. */
export interface PageProps {
  readonly params: readonly string[];
  readonly query: Query;
}

export function href(segments: readonly string[], query: Record<string, string | number | undefined> = {}): string {
  const pairs = Object.entries(query).flatMap(([name, value]) => (value ? [[name, `${value}`]] : []));
  return `#/${segments.map(encodeURIComponent).join("/")}${pairs.length > 0 ? `?${new URLSearchParams(pairs)}` : ""}`;
}

function read(): Place {
  const [path = "", ...search] = location.hash.replace(/^#\/?/, "").split("?");
  // No name needs escaping, so a segment is taken as it stands.
  return { segments: path.split("/"), query: Object.fromEntries(new URLSearchParams(search.join("?"))) };
}

export const place = store(read());
addEventListener("hashchange", () => {
  const [from, to] = [place.get(), read()];
  const isSamePage = from.segments.join("/") === to.segments.join("/");
  const filtersOf = ({ page: _, before: __, ...filters }: Query): string => href([], filters);
  leave(isSamePage ? (filtersOf(from.query) === filtersOf(to.query) ? "paged" : "filtered") : undefined);
  place.set(to);
});

/** Changes this page's query, and returns to its first page. It adds no step for Back. */
export function setQuery(change: Query): void {
  const { segments, query } = place.get();
  history.replaceState(history.state, "", href(segments, { ...query, page: undefined, before: undefined, ...change }));
  place.set(read());
}
