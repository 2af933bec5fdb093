// What a single Vault cannot show, against a stand-in that answers as OpenBao's documentation says.
import { decodeJwt } from "jose";
import { expect, onTestFinished, test } from "vitest";
import { addressOf } from "../../../src/hub/secrets/outside-link.ts";
import { undiciHttp } from "../../../src/platform/http/undici.ts";
import { vaultAt } from "../../../src/platform/vault/vault.ts";
import { decodeJoin } from "../../../src/protocol/join.ts";
import { listen } from "../../platform/servers.ts";
import { openTestHub } from "../harness.ts";

const MOUNTS = { mount: "jwt-tenancy", kvMount: "secret", clusterAddrs: [] };

test.each([
  [undefined, undefined, 200],
  ["root", undefined, 200],
  ["/team/ops/", "team/ops/", 200],
  ["team", "other/", 401],
  ["team", undefined, 401],
  [undefined, "other/", 401],
])("a hub in the namespace %s answers a token from %s with %i", async (namespace, namespace_path, status) => {
  let meta: object;
  const vault = await listen((_, response) => {
    response.end(JSON.stringify({ data: { meta, namespace_path, path: "auth/jwt-tenancy/login", ttl: 60 } }));
  });
  const hub = await openTestHub({ vault: { outside: { ...MOUNTS, addr: vault.url, namespace } } });
  onTestFinished(() => hub.close().finally(vault.stop));
  const { join } = await hub.ok("POST", "/v1/envs/default/nodes", { node_id: "a" });
  meta = { ...decodeJwt(decodeJoin(join).grant), role: "tugd-enroll" };

  const checkin = { env_id: "default", node_id: "a", boot_id: "1", agent_version: "1", host: {} };
  expect((await hub.call("POST", "/v1/agent/checkin", checkin, { token: "s.token" })).status).toBe(status);
});

test.each([412, 429])("a read after a write waits for a standby that answers %i, but not for ever", async (behind) => {
  let [lag, nowMs] = [2, 0];
  const indexes = [];
  const standby = await listen(({ method, headers }, response) => {
    if (method === "POST") return response.writeHead(200, { "x-vault-index": "i7" }).end("{}");
    indexes.push(headers["x-vault-index"]);
    return response.writeHead(headers["x-vault-index"] && lag-- > 0 ? behind : 200).end("{}");
  });
  const http = undiciHttp({});
  onTestFinished(() => http.close().finally(standby.stop));
  const clock = { now: () => nowMs, elapsed: () => nowMs, sleep: async () => undefined };
  const vault = vaultAt(http, clock, addressOf({ ...MOUNTS, addr: standby.url }, false));
  const read = () => vault({ method: "GET", route: "secret/data/default/db" });

  await vault({ method: "POST", route: "auth/jwt-tenancy/login", json: {} });
  expect((await read()).status).toBe(200);
  expect(indexes).toEqual(["i7", "i7", "i7"]);
  lag = Infinity;
  await expect(read()).rejects.toMatchObject({ temporary: true });
  nowMs += 60_000;
  expect((await read()).status).toBe(200);
  expect(indexes.at(-1)).toBeUndefined();
});
