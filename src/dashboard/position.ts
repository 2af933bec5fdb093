// Where the reader is on a page: scroll and focus. The browser cannot keep them, since content comes after the address.

interface Position {
  readonly top: number;
  readonly grid: readonly [left: number, top: number];
  /** The focused link's address, and its place among the links that share it. */
  readonly link: readonly [href: string, nth: number] | undefined;
}

const MAX_REMEMBERED = 100;

const positions = new Map<string, Position>();
let entry = entryId();
/** What to do once the new address has its answers. */
let arrival: Position | "paged" | "filtered" | undefined;

history.scrollRestoration = "manual";
// A reader who has moved on is not taken back.
for (const name of ["wheel", "touchmove"]) addEventListener(name, forget, { passive: true });

function forget(): void {
  arrival = undefined;
}

/** Names the step of the history that is shown. */
function entryId(): string {
  if (typeof history.state !== "string") history.replaceState(`${Math.random()}`, "");
  return history.state;
}

const scroller = (): Element | null => document.querySelector(".scroll:has(.grid)");
const linksTo = (href: string): HTMLElement[] => [
  ...document.querySelectorAll<HTMLElement>(`main a[href="${CSS.escape(href)}"]`),
];

/** Called when the address has changed, while the old page is still shown. */
export function leave(change: "paged" | "filtered" | undefined): void {
  const focused = document.activeElement as HTMLElement;
  const href = focused.getAttribute("href");
  positions.set(entry, {
    top: scrollY,
    grid: [scroller()?.scrollLeft ?? 0, scroller()?.scrollTop ?? 0],
    link: href ? [href, linksTo(href).indexOf(focused)] : undefined,
  });
  if (positions.size > MAX_REMEMBERED) positions.delete(positions.keys().next().value ?? "");
  entry = entryId();
  arrival = positions.get(entry) ?? change;
}

/** Called when the page has its answers. */
export function arrive(): void {
  if (arrival === "paged") {
    const rows = document.querySelector("[data-paged]");
    rows?.scrollIntoView();
    focusFirstRow();
  } else if (typeof arrival === "object") {
    if (arrival.link) linksTo(arrival.link[0])[arrival.link[1]]?.focus({ preventScroll: true });
    scroller()?.scrollTo(...arrival.grid);
    scrollTo(0, arrival.top);
  }
  // The link that was followed may be gone.
  if (arrival && document.activeElement === document.body) document.querySelector("h1")?.focus({ preventScroll: true });
  forget();
}

export function focusFirstRow(): void {
  document.querySelector<HTMLElement>("[data-paged] tbody a")?.focus();
}
