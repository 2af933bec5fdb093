import type { EventView } from "../protocol/fleet.ts";
import { get } from "./api.ts";
import { type Child, h } from "./dom.ts";
import { ago, badge, heading, href, nodeLink, type Page, quiet, reason, select, stackLink, table } from "./parts.ts";

export const eventsPage: Page = async (_, { actor, operators, env, stack, node, level, all }) => {
  const query = { actor, operators, env, stack, node, level, all };
  const { now, events } = await get("/v1/events", { query: { ...query, limit: 200 } });
  const row = ({ at, level, kind, actor, env_id, stack, node_id, detail, count }: EventView): Child[] => [
    ago(now, at),
    badge(level, kind),
    h("a", { href: href(["events"], { actor }) }, actor),
    env_id,
    env_id && stack && stackLink(env_id, stack),
    [
      node_id && nodeLink(node_id),
      count > 1 && [" ", h("a", { href: href(["events"], { ...query, all: "true" }) }, `and ${count - 1} more`)],
    ],
    reason(null, detail),
  ];
  const header = ["When", "Event", "By", "Environment", "Stack", "Node", "Detail"];
  const only = [actor ?? (operators && "operators"), env, stack, node].filter(Boolean).join(", ");
  const other = only
    ? h("a", { href: href(["events"], { level }) }, "Show everyone's")
    : h("a", { href: href(["events"], { level, operators: "true" }) }, "Show only operators'");
  return {
    title: "Events",
    content: [
      heading("Events", quiet(only ? `Of ${only}, the newest first` : "The newest first"), other),
      h(
        "search",
        { class: "filters" },
        select("level", "Least level", ["warn", "error"], `${level ?? ""}`, "All levels"),
      ),
      table(header, events.toReversed(), row, "Nothing has happened yet."),
    ],
  };
};
