import type { PlacementStatus, PlacementWork } from "../protocol/placement/authority.ts";
import type { Plan } from "../protocol/placement/plan.ts";
import { get, hubNow } from "./api.ts";
import { type Child, h } from "./dom.ts";
import {
  ago,
  badge,
  count,
  empty,
  heading,
  nodeLink,
  type Page,
  quiet,
  reason,
  section,
  select,
  stackLink,
  table,
} from "./parts.ts";

/** Each look for violations asks the plan's nodes. */
const PAUSE_MS = 10_000;

/** The last inspection stays on the page while the next one runs. */
let inspected: { key: string; status: PlacementStatus } | undefined;

export const planPage: Page = async (_, query) => {
  const { envs } = await get("/v1/envs");
  const env = `${query.env ?? (envs.find(({ nodes }) => nodes > 0) ?? envs[0])?.env_id ?? "default"}`;
  const params = { env };
  const [{ plan }, work] = await Promise.all([
    get("/envs/:env/deployments", { params }),
    get("/envs/:env/deployments/work", { params }),
  ]);
  const key = `${env} ${plan.revision}`;
  const content = (status: PlacementStatus | undefined): Child => [
    heading("Plan", quiet(`Revision ${plan.revision}, with ${count(Object.keys(plan.nodes).length, "node")}`)),
    h(
      "search",
      { class: "filters" },
      select(
        "env",
        "Environment",
        envs.map(({ env_id }) => env_id),
        env,
      ),
    ),
    section("Violations", status ? violations(env, status) : empty("Asking the nodes…")),
    section("Reservations", reservations(env, work)),
    section("Placed stacks", placed(env, plan)),
    underWay(env, work),
    status && status.routes.length > 0 && section("Routes", routes(status)),
  ];
  return {
    title: `Plan of ${env}`,
    content: content(inspected?.key === key ? inspected.status : undefined),
    completed: get("/envs/:env/deployments/status", { params }).then((status) => {
      inspected = { key, status };
      return content(status);
    }),
    pauseMs: PAUSE_MS,
  };
};

function violations(env: string, status: PlacementStatus): Child {
  return table(
    ["Stack", "Node", "Detail"],
    status.violations,
    ({ service, node, detail }) => [
      [badge("violation"), " ", stackLink(env, service)],
      nodeLink(node),
      reason(null, detail),
    ],
    "Nothing runs against the plan.",
  );
}

function reservations(env: string, work: PlacementWork): Child {
  return table(
    ["Stack", "Node", "Revision", "Granted"],
    work.reservations,
    ({ service, node, revision, at }) => [stackLink(env, service), nodeLink(node), revision, at && ago(hubNow(), at)],
    "No node holds a reservation.",
  );
}

function placed(env: string, plan: Plan): Child {
  return table(
    ["Stack", "Mode", "State", "Nodes"],
    Object.entries(plan.deployments),
    ([stack, { mode, state, instances }]) => [
      stackLink(env, stack),
      mode,
      state,
      h(
        "div",
        { class: "chips" },
        instances.map(({ node }) => nodeLink(node)),
      ),
    ],
    "No stack is placed.",
  );
}

function underWay(env: string, { moves, fenced, unpinned, unlisted }: PlacementWork): Child {
  const rows: Child[][] = [
    ...moves.map(({ service, to, phase, detail }) => [
      badge(phase),
      nodeLink(to),
      [stackLink(env, service), reason(null, `Moving here. ${detail}`)],
    ]),
    ...fenced.map(({ node, reason: why }) => [badge("fenced"), nodeLink(node), reason(null, why)]),
    ...unpinned.map(({ service, node }) => [
      badge("waiting"),
      nodeLink(node),
      `Its engine may still revive ${service}.`,
    ]),
    ...unlisted.map((node) => [badge("unlisted"), nodeLink(node), "It is listed once it has enrolled and answers."]),
  ];
  return (
    rows.length > 0 &&
    section(
      "Moves and fences",
      table(["State", "Node", "Detail"], rows, (row) => row, ""),
    )
  );
}

function routes(status: PlacementStatus): Child {
  return table(
    ["Stack", "Role", "Selected", "Passed over"],
    status.routes,
    ({ service, role, selected_node, instances }) => [
      service,
      role,
      selected_node ? nodeLink(selected_node) : badge("failed", "none"),
      instances.map(({ node, problem }) => problem && reason(null, `${node}: ${problem}`)),
    ],
    "",
  );
}
