import type { ComponentChildren, VNode } from "preact";
import { href, place } from "../place.ts";

/** A link to another page of the same list. The list is marked `data-paged`, so that the focus can go to its first row. */
export function PageLink({
  to,
  children,
}: {
  to: Record<string, number | undefined>;
  children: ComponentChildren;
}): VNode {
  const { segments, query } = place.use();
  return (
    <a class="button" href={href(segments, { ...query, ...to })}>
      {children}
    </a>
  );
}

export function Pager({ children }: { children: ComponentChildren }): VNode {
  return (
    <nav class="pager" aria-label="Pages">
      {children}
    </nav>
  );
}
