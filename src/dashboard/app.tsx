import type { ComponentChildren, FunctionComponent, VNode } from "preact";
import { useErrorBoundary, useLayoutEffect } from "preact/hooks";
import { ActionDialog } from "./actions/dialog.tsx";
import { get } from "./data/api.ts";
import { hubNow } from "./data/clock.ts";
import { staleAnswers, unanswered, useLive } from "./data/live.ts";
import { Me } from "./data/me.ts";
import { EventsPage } from "./events/events-page.tsx";
import { FleetPage } from "./fleet/fleet-page.tsx";
import { NodePage } from "./node/node-page.tsx";
import { Badge } from "./parts/badge.tsx";
import { Limits } from "./parts/limits.tsx";
import { Brand, Empty } from "./parts/page.tsx";
import { href, type PageProps, place } from "./place.ts";
import { PlanPage } from "./plan/plan-page.tsx";
import { arrive } from "./position.ts";
import { RolloutsPage } from "./rollouts/rollouts-page.tsx";
import { Account } from "./session/account.tsx";
import { LoginPage } from "./session/login-page.tsx";
import { session } from "./session/session.ts";
import { StackPage } from "./stack/stack-page.tsx";

const TABS = { Fleet: "", Rollouts: "rollouts", Plan: "plan", Events: "events" };
const PAGES = new Map<string, FunctionComponent<PageProps>>([
  ["nodes", NodePage],
  ["stacks", StackPage],
  ["rollouts", RolloutsPage],
  ["plan", PlanPage],
  ["events", EventsPage],
]);

export function App(): VNode {
  const { isSignedIn, notice } = session.use();
  return isSignedIn ? <Frame /> : <LoginPage notice={notice} />;
}

function Frame(): VNode {
  const { segments, query } = place.use();
  // Also the pulse of a page that asks seldom or never.
  const me = useLive((signal) => get("/v1/whoami", { signal }), []);
  const stale = staleAnswers.use();
  unanswered.use();
  // The page's own effects have run by now, and counted what it asks.
  useLayoutEffect(() => {
    if (unanswered.get() === 0) arrive();
  });
  const [name = "", ...params] = segments;
  const Page = PAGES.get(name) ?? FleetPage;
  const tab = Object.values(TABS).includes(name) ? name : "";
  const times = stale.flatMap(({ at }) => at ?? []);
  const since =
    times.length > 0 && ` since ${new Date(Math.min(...times) + Date.now() - hubNow()).toLocaleTimeString()}`;
  return (
    <Me.Provider value={me.data}>
      <header>
        <Brand />
        <nav aria-label="Sections">
          {Object.entries(TABS).map(([label, page]) => (
            <a key={page} href={href([page])} aria-current={page === tab ? "page" : undefined}>
              {label}
            </a>
          ))}
        </nav>
        <div class="end">
          <span role="status" aria-label="Connection" title={stale[0]?.problem}>
            {stale.length > 0 ? (
              <Badge state="failed">not live{since}</Badge>
            ) : (
              me.data && <Badge state="online">live</Badge>
            )}
          </span>
          <Account />
        </div>
      </header>
      {stale.length > 0 && (
        <p role="alert" class="strip bad">
          {stale[0]?.problem} What you see is old, and may no longer be true.
        </p>
      )}
      <main class={stale.length > 0 ? "stale" : undefined}>
        <Limits />
        <Guard key={segments.join("/")}>
          <Page params={params} query={query} />
        </Guard>
      </main>
      <ActionDialog />
    </Me.Provider>
  );
}

/** A page that cannot be drawn would otherwise stand still under the word "live". */
function Guard({ children }: { children: ComponentChildren }): ComponentChildren {
  const [error] = useErrorBoundary((cause) => reportError(cause));
  return error ? <Empty>This page cannot be shown. The hub may have been upgraded; reload the page.</Empty> : children;
}
