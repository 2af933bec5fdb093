// What the tabs of a stack's page share.
import type { Overview } from "../../protocol/overview.ts";
import type { ImageView } from "../../protocol/routes/images.ts";
import type { Subject } from "../actions/subject.ts";
import { get } from "../data/api.ts";
import { type Live, useLive } from "../data/live.ts";
import { href, type Query } from "../place.ts";

export type View = Overview["nodes"][number];

export interface TabProps {
  subject: Subject;
  query: Query;
}

/** It keeps the node that the page is about. */
export function tabHref({ env, stack, node }: Subject, tab: string, query: Query = {}): string {
  return href(["stacks", env, stack, ...(tab ? [tab] : [])], { node, ...query });
}

/** The node that the page is about, or else the first few of those that `fits`, the most troubling first. */
export function focusOf({ nodes, node }: Subject, most: number, fits: (view: View) => boolean = () => true): View[] {
  return nodes.filter((view) => view.node_id === (node ?? view.node_id) && fits(view)).slice(0, most);
}

export function idsOf(views: readonly View[]): string[] {
  return views.map(({ node_id }) => node_id);
}

export function useImages({ env, stack, published, version }: Subject): Live<ImageView[]> {
  const load = async (signal: AbortSignal) =>
    published ? (await get("/v1/images", { query: { env, stack }, signal })).images : [];
  return useLive(load, [env, stack, version], { everyMs: 10_000, keep: true });
}

export function newerOf(images: readonly ImageView[] = []): ImageView[] {
  return images.filter(({ state }) => state === "outdated" || state === "failed");
}
