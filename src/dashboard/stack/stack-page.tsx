// A stack's home. What is wrong, why, and what to do about it come first, on every size of screen.
import "./stack.css";
import type { FunctionComponent, VNode } from "preact";
import { useState } from "preact/hooks";
import { ActionButton, Rights } from "../actions/button.tsx";
import { bringUp, freeze, promote, rollBack, rollBackWithData, takeDown } from "../actions/orders.ts";
import { STACK, type Subject } from "../actions/subject.ts";
import { pause, restart, resume } from "../actions/tasks.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Badge } from "../parts/badge.tsx";
import { Answer, Heading } from "../parts/page.tsx";
import { Quiet } from "../parts/text.tsx";
import { href, type PageProps } from "../place.ts";
import { DataTab } from "./data.tsx";
import { HistoryTab } from "./history.tsx";
import { SettingsTab } from "./settings.tsx";
import { StatusTab } from "./status.tsx";
import { LogsTab, TerminalTab } from "./streams.tsx";
import { type TabProps, tabHref } from "./tab.ts";

const TABS = new Map<string, [label: string, Tab: FunctionComponent<TabProps>]>([
  ["", ["Status", StatusTab]],
  ["logs", ["Logs", LogsTab]],
  ["terminal", ["Terminal", TerminalTab]],
  ["history", ["History", HistoryTab]],
  ["data", ["Data", DataTab]],
  ["settings", ["Settings", SettingsTab]],
]);

export function StackPage({ params: [env = "", stack = "", tab = ""], query }: PageProps): VNode {
  const node = query.node || undefined;
  const live = useLive(
    (signal) => get(STACK, { params: { env, stack }, query: { node }, signal }),
    [env, stack, node],
    { keep: true },
  );
  const subject = live.data && { ...live.data, env, stack, node };
  const [isMoreShown, showMore] = useState(false);
  const [label, Tab] = TABS.get(tab) ?? ["Status", StatusTab];
  const actions = subject && (
    <>
      <ActionButton
        action={subject.assigned.apply === 0 && subject.assigned.down > 0 ? bringUp(subject) : restart(subject)}
      />
      <ActionButton action={rollBack(subject)} />
      <button type="button" aria-expanded={isMoreShown} onClick={() => showMore(!isMoreShown)}>
        More
      </button>
    </>
  );
  return (
    <Rights env={env} stack={stack}>
      <Heading title={stack} tab={`${tab ? `${label} of ` : ""}${stack} in ${env}`} actions={actions}>
        <Quiet>in {env}</Quiet>
        {Object.entries(subject?.states ?? {}).map(([state, nodes]) => (
          <a key={state} href={href([], { env, stack, state })}>
            <Badge state={state}>{`${nodes.toLocaleString("en")} ${state}`}</Badge>
          </a>
        ))}
        {subject?.frozen && <Badge state="frozen" />}
      </Heading>
      <Answer live={{ ...live, data: subject }}>
        {(shown) => (
          <>
            {isMoreShown && <More subject={shown} />}
            <nav class="tabs" aria-label="The stack's pages">
              {[...TABS].map(([name, [words]]) => (
                <a key={name} href={tabHref(shown, name)} aria-current={words === label ? "page" : undefined}>
                  {words}
                </a>
              ))}
            </nav>
            <Tab subject={shown} query={query} />
          </>
        )}
      </Answer>
    </Rights>
  );
}

function More({ subject }: { subject: Subject }): VNode {
  const { states, assigned } = subject;
  return (
    <div class="buttons more">
      <ActionButton action={rollBackWithData(subject)} />
      <ActionButton action={pause(subject)} />
      {states.paused && <ActionButton action={resume(subject)} />}
      <ActionButton action={freeze(subject)} />
      <ActionButton action={promote(subject)} />
      {assigned.down > 0 && assigned.apply > 0 && <ActionButton action={bringUp(subject)} />}
      <ActionButton action={takeDown(subject)} />
    </div>
  );
}
