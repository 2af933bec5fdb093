import { printable } from "../core/text.ts";

export type Child = Node | string | number | false | null | undefined | readonly Child[];
type Attributes = Readonly<Record<string, string | number | boolean | undefined>>;

/** Makes an element. A string is always text, with its control and direction characters shown as escapes. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : printable(`${value}`));
  }
  append(element, children);
  return element;
}

function append(parent: Element, child: Child): void {
  if (child instanceof Node) parent.append(child);
  else if (Array.isArray(child)) for (const each of child) append(parent, each);
  else if (child || child === 0) parent.append(printable(`${child}`));
}

/** Gives `root` this content. It changes only what differs, so focus, selection and scrolling survive an update. */
export function update(root: HTMLElement, content: Child): void {
  const next = h("div", {}, content);
  const opened = new Map([...root.querySelectorAll("details")].map(({ id, open }) => [id, open]));
  for (const details of next.querySelectorAll("details")) details.open = opened.get(details.id) ?? details.open;
  const focused = document.activeElement;
  const href = root.contains(focused) && focused?.getAttribute("href");
  patchChildren(root, next);
  // Rows change places as their states change, and the focus goes with its row.
  if (href && document.activeElement?.getAttribute("href") !== href) {
    root.querySelector<HTMLElement>(`a[href="${CSS.escape(href)}"]`)?.focus({ preventScroll: true });
  }
}

function patchChildren(parent: Node, next: Node): void {
  const [old, wanted] = [[...parent.childNodes], [...next.childNodes]];
  for (const extra of old.slice(wanted.length)) extra.remove();
  for (const [at, node] of wanted.entries()) {
    const existing = old[at];
    if (existing) patch(existing, node);
    else parent.appendChild(node);
  }
}

function patch(old: ChildNode, next: ChildNode): void {
  if (old.isEqualNode(next)) return;
  if (!(old instanceof Element && next instanceof Element) || old.tagName !== next.tagName) {
    old.replaceWith(next);
    return;
  }
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const chosen = next instanceof HTMLSelectElement || next instanceof HTMLInputElement ? next.value : undefined;
  patchChildren(old, next);
  const typing = old instanceof HTMLInputElement && old === document.activeElement;
  if (chosen !== undefined && !typing) (old as HTMLInputElement).value = chosen;
}
