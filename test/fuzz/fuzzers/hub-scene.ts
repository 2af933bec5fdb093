import assert from "node:assert/strict";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { packFolder } from "../../../src/bundle/pack.ts";
import { collect } from "../../../src/core/chunks.ts";
import { Failure } from "../../../src/core/failure.ts";
import { ensureAdminToken } from "../../../src/hub/auth/tokens.ts";
import { openHub } from "../../../src/hub/open.ts";
import { DEFAULT_LIMITS } from "../../../src/hub/settings.ts";
import { systemClock } from "../../../src/platform/clock.ts";
import { systemDisk } from "../../../src/platform/disk.ts";
import { silentLog } from "../../../src/platform/log.ts";
import { decodeJoin } from "../../../src/protocol/join.ts";
import { dispatcherOf } from "../../hub/dispatch.ts";

export type FuzzedHub = Awaited<ReturnType<typeof openFuzzedHub>>;

/** Whatever address a node may name, this hub opens no socket to it. */
const noNetwork = {
  send: () => Promise.reject(new Failure("HUB_UNAVAILABLE", "There is no network.", { unreachable: true })),
  close: async () => {},
};

/** A real hub with no socket. `faults` has what it has logged as unforeseen. */
export async function openFuzzedHub(dataDir: string, databaseUrl?: string) {
  mkdirSync(dataDir, { recursive: true });
  const faults: string[] = [];
  const note = (text: string) => void (/ failed: /.test(text) && faults.push(text));
  const settings = {
    ...{ dataDir, databaseUrl, publicUrl: "https://hub.invalid" },
    limits: { ...DEFAULT_LIMITS, disk_reserve_bytes: 0, long_poll_s: 0 },
    placement: { http: noNetwork, inspectTimeoutMs: 1 },
  };
  const hub = await openHub(settings, systemClock, { ...silentLog, warn: note, error: note });
  await ensureAdminToken(hub, systemDisk);
  const admin = readFileSync(join(dataDir, "admin.token"), "utf8").trim();
  const dispatch = dispatcherOf(hub);

  async function call(method: string, url: string, content?: unknown, token = admin) {
    const body = typeof content === "object" && !(content instanceof Buffer) ? JSON.stringify(content) : content;
    const headers = { authorization: `Bearer ${token}`, "x-vault-token": token };
    const reply = await dispatch({ method, url, headers, body: body as string, signal: hub.stopping });
    const bytes = typeof reply.body === "string" ? Buffer.from(reply.body) : await collect(reply.body as never);
    const json = reply.headers["content-type"]?.includes("json") ? JSON.parse(`${bytes}`) : undefined;
    return { status: reply.status, json, bytes };
  }

  async function ok(...args: Parameters<typeof call>) {
    const { status, json, bytes } = await call(...args);
    assert(status < 300, `${args[0]} ${args[1]} gave ${status}: ${bytes} ${faults}`);
    return json;
  }

  return { hub, faults, call, ok };
}

export const STACKS = "/v1/envs/default/stacks";

/** Nodes `a` and `b` with the plain stack `shop`, `blog` in waves, and `wiki` in an open lockstep. */
export async function furnish({ ok }: FuzzedHub, dir: string) {
  const nodes = {};
  for (const node_id of ["a", "b"]) {
    const joined = decodeJoin(
      (await ok("POST", "/v1/envs/default/nodes", { node_id, placement: { address: `https://${node_id}.invalid` } }))
        .join,
    );
    const login = { jwt: joined.grant, role: joined.vault.role };
    const token = (await ok("POST", `/v1/auth/${joined.vault.mount}/login`, login)).auth.client_token;
    const checkin = { env_id: "default", node_id, boot_id: "boot", agent_version: "1", host: {} };
    await ok("POST", "/v1/agent/checkin", checkin, token);
    nodes[node_id] = { token, placementToken: joined.placement.token, login, checkin };
  }
  await ok("PUT", "/v1/envs/default/secrets", { path: "db", value: "hunter22" });
  const shas = {};
  const rollouts = {};
  for (const [stack, how] of Object.entries({ shop: {}, blog: { waves: { sizes: "1" } }, wiki: { lockstep: {} } })) {
    const [folder, outFile] = [join(dir, stack), join(dir, `${stack}.tgz`)];
    mkdirSync(folder);
    writeFileSync(join(folder, "compose.yaml"), "services: {web: {image: busybox}}\n");
    const { sha } = await packFolder(folder, { stack, outFile });
    await ok("PUT", `${STACKS}/${stack}/bundles/${sha}`, readFileSync(outFile));
    shas[stack] = sha;
    rollouts[stack] = (await ok("POST", `${STACKS}/${stack}/publish`, { sha, ...how })).rollout_id;
    for (const path of [folder, outFile]) rmSync(path, { recursive: true });
  }
  return { nodes, shas, rollouts } as Record<string, Record<string, never>>;
}
