// What a page is built of.
import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { printable } from "../../core/text.ts";
import type { Live } from "../data/live.ts";
import { setQuery } from "../place.ts";

type Parent = { children?: ComponentChildren };

export function Brand(): VNode {
  return (
    <span class="brand">
      <img src="assets/icon.svg" alt="" width={26} height={26} />
      tugd
    </span>
  );
}

export function useTitle(title: string): void {
  useLayoutEffect(() => {
    document.title = `${printable(title)} · tugd`;
  }, [title]);
}

/** A page's one heading. It names the tab, and takes the focus on arrival. `actions` stand at its far end. */
export function Heading(props: Parent & { title: string; tab?: string; actions?: ComponentChildren }): VNode {
  const heading = useRef<HTMLHeadingElement>(null);
  useTitle(props.tab ?? props.title);
  useLayoutEffect(() => {
    heading.current?.focus();
    scrollTo(0, 0);
  }, []);
  return (
    <div class="heading">
      <h1 ref={heading} tabIndex={-1}>
        {props.title}
      </h1>
      {props.children}
      {props.actions && <div class="actions">{props.actions}</div>}
    </div>
  );
}

export function Section({ title, children }: Parent & { title: string }): VNode {
  return (
    <section aria-label={title}>
      <h2>{title}</h2>
      {children}
    </section>
  );
}

export function Empty({ children }: Parent): VNode {
  return <p class="card empty">{children}</p>;
}

/** Shows an answer once there is one, and until then that it is asked for, or why it does not come. */
export function Answer<T>({ live, children }: { live: Live<T>; children: (data: T) => ComponentChildren }): VNode {
  if (live.data !== undefined) return <>{children(live.data)}</>;
  if (live.problem) return <Empty>{live.stale ? `${live.problem} Trying again.` : live.problem}</Empty>;
  return (
    <p class="card empty asking" aria-busy="true">
      Asking…
    </p>
  );
}

/** Facts without a value are left out. */
export function Facts({ of }: { of: Readonly<Record<string, ComponentChildren>> }): VNode {
  return (
    <dl class="card facts">
      {Object.entries(of)
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

interface FilterProps {
  /** Its name in the page's query. */
  name: string;
  label: string;
  choices: readonly string[];
  chosen: string | undefined;
  /** The words for choosing none. */
  all?: string;
}

export function Filter({ name, label, choices, chosen = "", all = "" }: FilterProps): VNode {
  return (
    <select aria-label={label} value={chosen} onInput={(event) => setQuery({ [name]: event.currentTarget.value })}>
      {[...new Set([...(all ? [""] : []), ...choices, chosen])].map((value) => (
        <option key={value} value={value}>
          {value || all}
        </option>
      ))}
    </select>
  );
}
