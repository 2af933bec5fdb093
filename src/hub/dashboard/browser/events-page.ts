import type { EventView } from "../../../protocol/fleet.ts";
import { get } from "./api.ts";
import type { Child } from "./dom.ts";
import { ago, badge, heading, nodeLink, type Page, quiet, reason, stackLink, table } from "./parts.ts";

export const eventsPage: Page = async () => {
  const { now, events } = await get<{ now: number; events: EventView[] }>(["v1", "events"], { limit: 200 });
  const row = ({ at, level, kind, actor, env_id, stack, node_id, detail }: EventView): Child[] => [
    ago(now, at),
    badge(level, kind),
    actor,
    env_id,
    env_id && stack && stackLink(env_id, stack),
    node_id && nodeLink(node_id),
    reason(null, detail),
  ];
  const header = ["When", "Event", "By", "Environment", "Stack", "Node", "Detail"];
  return {
    title: "Events",
    content: [
      heading("Events", quiet("The newest first")),
      table(header, events.toReversed(), row, "Nothing has happened yet."),
    ],
  };
};
