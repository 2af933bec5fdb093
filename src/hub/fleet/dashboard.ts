import { extname } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { Failure } from "../../core/failure.ts";
import { entry, gzipped } from "../../dashboard/main.tsx?bundled";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { requireScope } from "../auth/caller.ts";
import { Reply, route } from "../http/route.ts";
import type { Module } from "../hub.ts";
import { vaultWarnings } from "../secrets/outside-access.ts";
import { hubWarnings } from "../storage.ts";
import { gridOf } from "./grid.ts";
import { readFleet } from "./reading.ts";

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
<link rel="icon" href="assets/icon.svg">
<link rel="stylesheet" href="assets/${entry.styles}">
<script type="module" src="assets/${entry.script}"></script>
<body><noscript>The dashboard needs JavaScript. <code>tugd fleet</code> shows the same on a terminal.</noscript></body>
</html>
`;

const ICON = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><rect width="32" height="32" rx="7" fill="#1f5fd1"/>
<path fill="#fff" d="M5 18h22l-3.500 7h-15zM9 11h6v5.500H9zM16.500 11h6v5.500h-6zM12.750 5h6v4.500h-6z"/></svg>`;

const TYPES: Record<string, string> = { ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml" };

function headersFor(type: string | undefined): Record<string, string> {
  return {
    "content-type": `${type}; charset=utf-8`,
    "content-security-policy": POLICY,
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
  };
}

// The page and its files hold no data, so they are open. What the page shows comes from routes that need a token.
const open = { method: "GET", access: { open: true } } as const;

const page = route(
  { ...open, path: "/", summary: "The dashboard", produces: "text/html" },
  async () => new Reply(200, headersFor("text/html"), PAGE),
);

const asset = route(
  { ...open, path: "/assets/:file", summary: "The dashboard's scripts, styles and icon", produces: "*/*" },
  async ({ params: { file }, request }) => {
    const packed =
      file === "icon.svg" ? gzipSync(ICON) : Object.hasOwn(gzipped, file) && Buffer.from(gzipped[file] ?? "", "base64");
    if (!packed) throw new Failure("NOT_FOUND", "The dashboard has no such file.", { remedy: "Reload the page." });
    const headers = {
      ...headersFor(TYPES[extname(file)]),
      "cache-control": file === "icon.svg" ? "max-age=86400" : "max-age=31536000, immutable",
      vary: "accept-encoding",
    };
    return /\bgzip\b/.test(request.headers["accept-encoding"] ?? "")
      ? new Reply(200, { ...headers, "content-encoding": "gzip" }, packed)
      : new Reply(200, headers, gunzipSync(packed));
  },
);

const grid = route(fleetApi.grid, async ({ hub, caller, query }) => {
  requireScope(caller, query.env, query.stack);
  const warnings = [...(await hubWarnings(hub)), ...vaultWarnings(hub)];
  return { ...gridOf(await readFleet(hub, caller), query, hub.clock.now()), warnings };
});

export const dashboardModule: Module = { routes: [page, asset, grid] };
