import { mkdirSync } from "node:fs";
import { join } from "node:path";
import axe from "axe-core";
import { type BrowserContextOptions, chromium, type Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { type HubOptions, openTestHub } from "../../hub/harness.ts";
import { freePort, oneOf, program } from "../../lab/index.ts";
import { startProxy } from "./proxy.ts";

const QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"].map((name) => `--disable-${name}`);

export const DESKTOP = { viewport: { width: 1280, height: 760 } };
export const PHONE = { viewport: { width: 360, height: 740 }, isMobile: true, hasTouch: true };
export const HOSTILE = `<img src=x onerror="document.title='taken'"></script><script>alert(1)</script>`;

type VisitOptions = BrowserContextOptions & {
  /** With null, it stays on the page that asks for one. */
  token?: string | null;
  /** Other origins that the page may go to. */
  alsoAt?: string[];
  /** The test may then move the page's time with `page.clock`. */
  hasClock?: boolean;
};

/** One Chromium and one nginx for a file. Every page is reached through TLS, under a path of the proxy. */
export function useDashboard() {
  let browser: Awaited<ReturnType<typeof chromium.launch>>;
  let proxy: Awaited<ReturnType<typeof startProxy>>;
  beforeAll(async () => {
    proxy = await startProxy();
    browser = await chromium.launch({
      executablePath: program("chromium-headless-shell"),
      args: [...QUIET, `--ignore-certificate-errors-spki-list=${proxy.keyHash}`],
      timeout: 240_000,
    });
  });
  afterAll(() => Promise.all([browser?.close(), proxy?.stop()]));

  /** A hub in this process, for one test. Its `url` is the proxy's. */
  async function openHub(options: HubOptions = {}) {
    const port = await freePort();
    const hub = await openTestHub({ publicUrl: proxy.urlOf(port), caPem: proxy.cert, ...options, listen: port });
    onTestFinished(() => hub.close());
    return hub;
  }

  /** A signed-in page. It fails its test if it throws, breaks the policy, or asks another host. */
  async function visit(hub: { url: string; adminToken: string }, hash = "", options: VisitOptions = {}) {
    const { token = hub.adminToken, alsoAt = [], hasClock, ...rest } = options;
    const context = await browser.newContext({ ...DESKTOP, reducedMotion: "reduce", ...rest });
    context.setDefaultTimeout(Number(process.env.TUGD_BROWSER_TIMEOUT_MS ?? 120_000));
    if (hasClock) await context.clock.install();
    const page = await context.newPage();
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
    page.on("request", (request) => {
      const url = request.url();
      const isHome = [hub.url, ...alsoAt].some((base) => url.startsWith(`${base}/`));
      if (!isHome || url.includes(token ?? hub.adminToken)) faults.push(`${request.method()} ${url}`);
    });
    onTestFinished(async () => {
      await context.close();
      expect(faults).toEqual([]);
    });
    await page.goto(`${hub.url}/#/${hash}`);
    if (token) {
      await page.getByLabel("Token", { exact: true }).fill(token);
      await page.keyboard.press("Enter");
      await connection(page).getByText("live", { exact: true }).waitFor();
    }
    return page;
  }

  return { openHub, visit, proxy: () => proxy };
}

export const connection = (page: Page) => page.getByRole("status", { name: "Connection" });
export const eventually = (read) =>
  expect.poll(read, { timeout: Number(process.env.TUGD_BROWSER_TIMEOUT_MS ?? 120_000), interval: 30 });
export const focused = (page: Page) =>
  page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

/** Goes to another address of the same dashboard. */
export const go = (page: Page, hash: string) => page.evaluate((to) => location.assign(`#/${to}`), hash);

/** Has the page ask the hub now, as it does when its tab comes back into view. It saves waiting for the next poll. */
export const askNow = (page: Page) => page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));

/** axe finds nothing serious on the page as it stands, and the page is no wider than its screen. */
export async function expectAccessible(page: Page) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"], preload: false }));
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  const found = serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
  expect(found, page.url()).toEqual([]);
  const width = await page.evaluate(() => document.documentElement.scrollWidth);
  expect(width, page.url()).toBeLessThanOrEqual(page.viewportSize().width);
}

/** Photographs the page, if `TUGD_SCREENSHOTS` names a folder. */
export async function shoot(page: Page, name: string) {
  const dir = process.env.TUGD_SCREENSHOTS;
  if (!dir) return;
  mkdirSync(dir, { recursive: true });
  await page.screenshot({ path: join(dir, `${name}.png`), fullPage: true });
}

const [[ON_PHONE, ON_DESKTOP]] = oneOf(["dark light", "light dark"], "dark light").map((pair) => pair.split(" "));

/** Checks and photographs the page on a light desktop and a dark phone, or in the soak the reverse. It keeps its size. */
export async function expectGoodLooks(page: Page, name: string) {
  const before = page.viewportSize();
  for (const [look, { viewport }, colorScheme] of [
    ["phone", PHONE, ON_PHONE],
    ["desktop", DESKTOP, ON_DESKTOP],
  ] as const) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    await shoot(page, `${name}-${look}`);
    await expectAccessible(page);
  }
  await page.setViewportSize(before);
}
