import type { Grid } from "../protocol/grid.ts";
import { get, type Query } from "./api.ts";
import { type Child, h } from "./dom.ts";
import {
  ago,
  badge,
  count,
  empty,
  heading,
  href,
  labelsOf,
  type Page,
  quiet,
  select,
  stackLink,
  toneOf,
} from "./parts.ts";

type Row = Grid["rows"][number];

const STATES = "failed offline unknown stopped waiting pending new paused released local healthy down".split(" ");
const ALWAYS_COUNTED = ["failed", "offline", "pending", "healthy"];

export const fleetPage: Page = async (_, { env, stack, state, q, page }) => {
  const query = { env, stack, state, q };
  const grid = await get("/v1/fleet/grid", { query: { ...query, page } });
  const none = Object.values(query).some(Boolean)
    ? empty("No node matches. ", h("a", { href: href([]) }, "Clear the filters"))
    : empty("There are no nodes yet. Add one with ", h("code", {}, "tugd node add NODE --env ENV"), ".");
  return {
    title: "Fleet",
    content: [
      heading("Fleet", quiet(count(grid.matching, "node"))),
      ...grid.warnings.map((warning) => h("p", { role: "alert", class: "problem" }, warning)),
      tiles(grid, query),
      filters(grid, query),
      grid.rows.length > 0 ? gridTable(grid) : none,
      pager(grid, query),
    ],
  };
};

function tiles({ node_counts, stack_counts }: Grid, query: Query): Child {
  const each = STATES.map((state) => {
    const amount = node_counts[state] ?? stack_counts[state] ?? 0;
    const chosen = query.state === state;
    if (amount === 0 && !chosen && !ALWAYS_COUNTED.includes(state)) return undefined;
    const attributes = {
      class: `card tile ${amount > 0 ? toneOf(state) : "idle"}`,
      href: href([], { ...query, state: chosen ? undefined : state }),
      "aria-current": chosen && "true",
    };
    const label = `${state} ${["offline", "new"].includes(state) ? "node" : "stack"}${amount === 1 ? "" : "s"}`;
    return h("a", attributes, h("strong", {}, amount.toLocaleString("en")), " ", label);
  });
  return h("nav", { class: "tiles", "aria-label": "Filter by state" }, each);
}

function filters({ envs, stacks }: Grid, { q, env = "", stack = "", state = "" }: Query): Child {
  const search = { type: "search", name: "q", value: q, maxlength: 200, autocomplete: "off" };
  return h(
    "search",
    { class: "filters" },
    h("input", { ...search, "aria-label": "Find nodes", placeholder: "Find by name or label  ( / )" }),
    select("env", "Environment", envs, `${env}`, "All environments"),
    select("stack", "Stack", stacks, `${stack}`, "All stacks"),
    select("state", "State", STATES, `${state}`, "All states"),
  );
}

function gridTable({ now, rows, columns }: Grid): Child {
  const head = ["Node", "Environment", "Seen"].map((name) => h("th", { scope: "col" }, name));
  const stacks = columns.map((stack, at) => {
    const [env, ...others] = new Set(rows.filter(({ cells }) => cells[at]).map(({ env_id }) => env_id));
    const narrowed = h("a", { href: href([], { stack }) }, stack);
    return h("th", { scope: "col", class: "stack" }, env && others.length === 0 ? stackLink(env, stack) : narrowed);
  });
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      h(
        "th",
        { scope: "row" },
        h("a", { href: href(["nodes", row.node_id]) }, row.node_id),
        row.state !== "online" && badge(row.state),
        h("small", {}, labelsOf(row.labels)),
      ),
      h("td", {}, row.env_id),
      h("td", {}, ago(now, row.seen_at)),
      columns.map((stack, at) => h("td", { class: "stack" }, cell(row, stack, row.cells[at]))),
    ),
  );
  const table = h(
    "table",
    { class: "grid", "aria-label": "Nodes by stacks" },
    h("thead", {}, h("tr", {}, head, stacks)),
    h("tbody", {}, body),
  );
  return h("div", { class: "card scroll" }, table);
}

/** Tab goes from node to node; the arrow keys reach the cells. */
function cell({ node_id, env_id }: Row, stack: string, found: Row["cells"][number] | undefined): Child {
  if (!found) return undefined;
  const { state, code, running_sha, health } = found;
  const attributes = {
    class: `cell ${toneOf(state)}`,
    href: href(["stacks", env_id, stack], { node: node_id }),
    tabindex: -1,
    "aria-label": `${stack} on ${node_id}: ${state}`,
  };
  // `failed` alone does not say whether the release before still serves.
  const runs = running_sha
    ? [running_sha.slice(0, 7), health !== state && health].filter(Boolean).join(" ")
    : "nothing runs";
  return h("a", attributes, h("b", {}, state), code && h("small", {}, code), h("small", {}, runs));
}

function pager({ page, pages, columns_left_out }: Grid, query: Query): Child {
  const step = (to: number, label: string): Child =>
    to >= 1 && to <= pages && h("a", { class: "button", href: href([], { ...query, page: to }) }, label);
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    columns_left_out > 0 && quiet(`${count(columns_left_out, "more stack")} not shown; choose one in the filter.`),
    pages > 1 && [step(page - 1, "Previous"), quiet(`Page ${page} of ${pages}`), step(page + 1, "Next")],
  );
}
