import "./theme.css";
import "./layout.css";
import { type Query, Refusal, session } from "./api.ts";
import { h, update } from "./dom.ts";
import { eventsPage } from "./events-page.ts";
import { fleetPage } from "./fleet-page.ts";
import { onKey } from "./keys.ts";
import { brand, logIn } from "./login.ts";
import { nodePage } from "./node-page.ts";
import { badge, empty, heading, href, type Page } from "./parts.ts";
import { planPage } from "./plan-page.ts";
import { rolloutsPage } from "./rollout-pages.ts";
import { stackPage } from "./stack-page.ts";

const PAUSE_MS = 2000;
const TABS = { Fleet: "", Rollouts: "rollouts", Plan: "plan", Events: "events" };
const PAGES = new Map<string, Page>([
  ["nodes", nodePage],
  ["stacks", stackPage],
  ["rollouts", rolloutsPage],
  ["plan", planPage],
  ["events", eventsPage],
]);

const tabs = h("nav", { "aria-label": "Sections" });
const liveness = h("span", { role: "status" });
const signOut = h("button", {}, "Sign out");
const main = h("main");

/** Counts the calls of `show`, so that a slow answer to an earlier one is dropped. */
let turn = 0;
let timer: number | undefined;
let shown: { path: string; at: Date } | undefined;

function place(): { segments: string[]; query: Query } {
  const [path = "", search] = location.hash.replace(/^#\/?/, "").split("?");
  // No name needs escaping, so a segment is taken as it stands.
  return { segments: path.split("/"), query: Object.fromEntries(new URLSearchParams(search)) };
}

async function show(): Promise<void> {
  const mine = ++turn;
  clearTimeout(timer);
  if (!session.token() || document.hidden) return;
  const { segments, query } = place();
  const [name = "", ...params] = segments;
  const path = segments.join("/");
  showTabs(name);
  let pauseMs = PAUSE_MS;
  try {
    const view = await (PAGES.get(name) ?? fleetPage)(params, query);
    if (mine === turn) {
      document.title = `${view.title} · tugd`;
      update(main, view.content);
      arrive(path);
    }
    const whole = await view.completed;
    if (whole && mine === turn) update(main, whole);
    pauseMs = view.pauseMs ?? pauseMs;
  } catch (error) {
    if (mine === turn) showFailure(error, path);
  }
  if (mine === turn) timer = window.setTimeout(show, pauseMs);
}

function showTabs(name: string): void {
  const current = Object.values(TABS).includes(name) ? name : "";
  const links = Object.entries(TABS).map(([label, page]) =>
    h("a", { href: href([page]), "aria-current": page === current && "page" }, label),
  );
  update(tabs, links);
}

function arrive(path: string): void {
  update(liveness, badge("online", "live"));
  main.classList.remove("stale");
  if (shown?.path !== path) {
    main.querySelector("h1")?.focus();
    scrollTo(0, 0);
  }
  shown = { path, at: new Date() };
}

function showFailure(error: unknown, path: string): void {
  if (error instanceof Refusal && error.status === 401) {
    session.end();
    void start(error.message);
  } else if (error instanceof Refusal && error.status < 500 && error.status !== 429) {
    update(main, [heading("Not shown"), empty(error.message)]);
    arrive(path);
  } else {
    // Old facts stay, marked as old.
    const why = error instanceof Refusal ? error.message : "The hub cannot be reached.";
    update(liveness, badge("failed", shown ? `not live since ${shown.at.toLocaleTimeString()}` : "not live"));
    liveness.title = why;
    if (shown?.path === path && !(error instanceof Refusal)) main.classList.add("stale");
    else update(main, [heading("Not shown"), empty(why, " Trying again.")]);
  }
}

function onFilter({ target }: Event): void {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement)) return;
  const { segments, query } = place();
  location.replace(href(segments, { ...query, page: undefined, [target.name]: target.value }));
}

async function start(notice?: string): Promise<void> {
  main.replaceChildren();
  shown = undefined;
  if (!session.token()) await logIn(notice);
  document.body.replaceChildren(h("header", {}, brand(), tabs, h("div", { class: "end" }, liveness, signOut)), main);
  await show();
}

signOut.addEventListener("click", () => {
  session.end();
  location.reload();
});
main.addEventListener("input", onFilter);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", show);
addEventListener("hashchange", show);
void start();
