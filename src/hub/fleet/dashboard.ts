import { css, js } from "../../dashboard/main.ts?bundled";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { requireScope } from "../auth/caller.ts";
import { Reply, type Route, route } from "../http/route.ts";
import type { Module } from "../hub.ts";
import { hubWarnings } from "../storage.ts";
import { fleetSnapshot, gridOf } from "./grid.ts";

/** With trusted types and no policy, the browser refuses every way of turning a string into markup or code. */
const POLICY = [
  "default-src 'none'",
  ...["script", "style", "img", "connect"].map((kind) => `${kind}-src 'self'`),
  ...["base-uri", "form-action", "frame-ancestors", "trusted-types"].map((directive) => `${directive} 'none'`),
  "require-trusted-types-for 'script'",
].join("; ");

// Every address is relative, so the hub may sit under a proxy's prefix.
const PAGE = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>tugd</title>
<link rel="icon" href="dashboard.svg">
<link rel="stylesheet" href="dashboard.css">
<script type="module" src="dashboard.js"></script>
<body><noscript>The dashboard needs JavaScript. <code>tugd fleet</code> shows the same on a terminal.</noscript></body>
</html>
`;

const ICON = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><rect width="32" height="32" rx="7" fill="#1f5fd1"/>
<path fill="#fff" d="M5 18h22l-3.500 7h-15zM9 11h6v5.500H9zM16.500 11h6v5.500h-6zM12.750 5h6v4.500h-6z"/></svg>`;

/** The files hold no data, so they are open. What the page shows comes from routes that need a token. */
function file(path: string, summary: string, type: string, body: string): Route {
  const headers = {
    "content-type": `${type}; charset=utf-8`,
    "content-security-policy": POLICY,
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
  };
  const handle = async (): Promise<Reply> => new Reply(200, headers, body);
  return route({ method: "GET", path, summary, access: { open: true }, produces: type }, handle);
}

const grid = route(fleetApi.grid, async ({ hub, caller, query }) => {
  requireScope(caller, query.env, query.stack);
  return { ...gridOf(await fleetSnapshot(hub, caller), query, hub.clock.now()), warnings: await hubWarnings(hub) };
});

export const dashboardModule: Module = {
  routes: [
    file("/", "The dashboard", "text/html", PAGE),
    file("/dashboard.js", "The dashboard's script", "text/javascript", js),
    file("/dashboard.css", "The dashboard's styles", "text/css", css),
    file("/dashboard.svg", "The dashboard's icon", "image/svg+xml", ICON),
    grid,
  ],
};
