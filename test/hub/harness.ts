import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, describe, test } from "vitest";
import { Redactor } from "../../src/core/redactor.ts";
import { ensureAdminToken } from "../../src/hub/auth/tokens.ts";
import { serve } from "../../src/hub/http/server.ts";
import { openHub } from "../../src/hub/open.ts";
import { DEFAULT_LIMITS, type HubSettings, type Limits } from "../../src/hub/settings.ts";
import { type Clock, systemClock } from "../../src/platform/clock.ts";
import { systemDisk } from "../../src/platform/disk.ts";
import { createLog } from "../../src/platform/log.ts";
import { describeWith, freePort, oneOf } from "../lab/index.ts";
import { trackedDir } from "../lab/track.mjs";
import { borrowDatabase, newDataDir } from "./databases.ts";
import { dispatcherOf } from "./dispatch.ts";

export type HubOptions = Partial<Omit<HubSettings, "limits">> & {
  limits?: Partial<Limits>;
  clock?: Clock;
  /** Also listen on loopback, at `url`, or on this port. */
  listen?: boolean | number;
};
export type CallOptions = { token?: string | null; headers?: Record<string, string>; signal?: AbortSignal };
export type TestHub = Awaited<ReturnType<typeof openTestHub>>;

/** A real hub in this process. Its clock can be moved on with `advance`. */
export async function openTestHub({ limits, clock, listen, ...settings }: HubOptions = {}) {
  const dataDir = settings.dataDir ?? (settings.databaseUrl ? trackedDir({ busy: true }).dir : await newDataDir());
  const port = typeof listen === "number" ? listen : listen ? await freePort() : 8770;
  const url = settings.publicUrl ?? `http://127.0.0.1:${port}`;
  let aheadMs = 0;
  let setBackMs = 0;
  const log = createLog({ redactor: new Redactor(), format: "lines", level: "error" });
  const hub = await openHub(
    { ...settings, dataDir, publicUrl: url, limits: { ...DEFAULT_LIMITS, disk_reserve_bytes: 0, ...limits } },
    clock ?? {
      ...systemClock,
      now: () => Date.now() + aheadMs - setBackMs,
      elapsed: () => systemClock.elapsed() + aheadMs,
    },
    log,
  );
  await ensureAdminToken(hub, systemDisk);
  const adminToken = readFileSync(join(dataDir, "admin.token"), "utf8").trim();
  const server = listen ? await serve(hub, { host: "127.0.0.1", port }) : undefined;
  const dispatch = dispatcherOf(hub);

  /** Calls a route with no socket, as the admin unless `token` says otherwise. */
  async function call(method: string, path: string, body?: unknown, options: CallOptions = {}) {
    const { token = adminToken, headers, signal = hub.stopping } = options;
    const reply = await dispatch({
      method,
      url: path,
      headers: { ...(token && { authorization: `Bearer ${token}` }), ...headers },
      body: body === undefined || typeof body === "string" || body instanceof Uint8Array ? body : JSON.stringify(body),
      signal,
    });
    const chunks = [];
    const whole = typeof reply.body === "string" || reply.body instanceof Uint8Array;
    for await (const chunk of whole ? [reply.body] : reply.body) chunks.push(Buffer.from(chunk));
    const bytes = Buffer.concat(chunks);
    const isJson = reply.headers["content-type"]?.includes("json");
    return { status: reply.status, headers: reply.headers, bytes, body: isJson ? JSON.parse(`${bytes}`) : `${bytes}` };
  }

  return {
    hub,
    url,
    dataDir,
    adminToken,
    /** Pass to `open` for a restart of this hub, or for a second hub on the same PostgreSQL. */
    same: { dataDir, databaseUrl: settings.databaseUrl },
    call,
    /** Like `call`, but gives the body, and throws on a refusal. */
    async ok(...args: Parameters<typeof call>) {
      const { status, body } = await call(...args);
      if (status >= 300) throw new Error(`${args[0]} ${args[1]} gave ${status}: ${JSON.stringify(body)}`);
      return body;
    },
    /** Only the wall clock can go back. */
    setBack(ms: number) {
      setBackMs += ms;
    },
    advance(ms: number) {
      aheadMs += ms;
    },
    async close() {
      hub.beginStop();
      await server?.close();
      await hub.close();
    },
  };
}

export type OpenTestHub = (options?: HubOptions) => Promise<TestHub>;

type Dialect = "sqlite" | "postgres";
type Suite = (open: OpenTestHub, dialect: Dialect, ruleTest: typeof test) => void;

/** For a rule that has no race in it, and whose queries other tests send too. On PostgreSQL only the soak runs it. */
function ruleTestOn(dialect: Dialect) {
  const leftOut = Object.assign(() => {}, { each: () => () => {} });
  return oneOf(["sqlite", "postgres"], "sqlite").includes(dialect) ? test : leftOut;
}

/** Runs `suite` on SQLite and on PostgreSQL. Each `open()` has a blank database, and is closed when its test ends. */
export function onBothDatabases(name: string, suite: Suite) {
  const opened: TestHub[] = [];
  const closeAll = async () => void (await Promise.all(opened.splice(0).map((hub) => hub.close())));
  const track = (hub: TestHub) => opened[opened.push(hub) - 1];

  describe(`${name}, on SQLite`, () => {
    afterEach(closeAll);
    suite(async (options) => track(await openTestHub(options)), "sqlite", ruleTestOn("sqlite"));
  });
  describeWith(["postgres"], `${name}, on PostgreSQL`, () => {
    const borrowed = [];
    afterEach(async () => {
      await closeAll();
      for (const database of borrowed.splice(0)) await database.giveBack();
    });
    suite(
      async (options) => {
        const databaseUrl = options?.databaseUrl ?? borrowed[borrowed.push(await borrowDatabase()) - 1].url;
        return track(await openTestHub({ ...options, databaseUrl }));
      },
      "postgres",
      ruleTestOn("postgres"),
    );
  });
}
