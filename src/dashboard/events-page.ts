import type { EventView } from "../protocol/fleet.ts";
import { get } from "./api.ts";
import { type Child, h } from "./dom.ts";
import { ago, badge, heading, href, nodeLink, type Page, quiet, reason, stackLink, table } from "./parts.ts";

export const eventsPage: Page = async (_, { actor, operators }) => {
  const { now, events } = await get("/v1/events", { query: { actor, operators, limit: 200 } });
  const row = ({ at, level, kind, actor, env_id, stack, node_id, detail }: EventView): Child[] => [
    ago(now, at),
    badge(level, kind),
    h("a", { href: href(["events"], { actor }) }, actor),
    env_id,
    env_id && stack && stackLink(env_id, stack),
    node_id && nodeLink(node_id),
    reason(null, detail),
  ];
  const header = ["When", "Event", "By", "Environment", "Stack", "Node", "Detail"];
  const only = actor ?? (operators && "operators");
  const other = only
    ? h("a", { href: href(["events"]) }, "Show everyone's")
    : h("a", { href: href(["events"], { operators: "true" }) }, "Show only operators'");
  return {
    title: "Events",
    content: [
      heading("Events", quiet(only ? `By ${only}, the newest first` : "The newest first"), other),
      table(header, events.toReversed(), row, "Nothing has happened yet."),
    ],
  };
};
