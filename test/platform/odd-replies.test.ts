import { expect, test } from "vitest";
import { HubLink } from "../../src/node/agent/hub-link.ts";
import { rolloutAuthority } from "../../src/node/gates/lockstep/member.ts";
import { readReply } from "../../src/platform/http/http.ts";
import { authorityClient } from "../../src/platform/hub/authority.ts";
import { kvBody } from "../../src/platform/vault/kv.ts";
import { vaultReason } from "../../src/platform/vault/vault.ts";

const server = { name: "hub", unreachable: "HUB_UNAVAILABLE" };
const responseOf = (json, status = 200) => ({ status, headers: {}, body: [Buffer.from(JSON.stringify(json))] });

test("a reply of too many values is refused, and commas in text are no values", async () => {
  const many = responseOf(Array(250_001).fill(0));
  await expect(readReply(many, server)).rejects.toThrow("larger than 250000 values");
  expect((await readReply(many, server, 2 ** 28)).json).toHaveLength(250_001);
  expect((await readReply(responseOf('",'.repeat(300_000)), server)).json).toHaveLength(600_000);
});

test("a vault's reason is its text alone, cut between words", () => {
  const errors = [{ toString: 0 }, [[]], "1 error occurred:\n\t* denied", "1".repeat(5000)];
  expect(vaultReason({ status: 500, json: { errors } })).toBe("500 (denied; …)");
});

test.each([5, [1], "text", true])("%j in place of a secret's fields or metadata is neither", (odd) => {
  expect(kvBody({ text: JSON.stringify({ data: { data: odd, metadata: odd } }) })).toEqual({
    data: null,
    metadata: null,
  });
});

test("a secret's version is a number or nothing", () => {
  expect(kvBody({ text: '{"data":{"metadata":{"version":{"toString":0}}}}' }).metadata).toEqual({ destroyed: false });
});

test("a long reason for fencing a member is cut", async () => {
  const send = async () => responseOf({ code: "X", detail: `Late ${"a".repeat(5000)}` }, 409);
  const credentials = { withBearer: (withHeaders) => withHeaders({}) };
  const hub = new HubLink({ url: "https://hub.invalid", server, http: { send }, credentials, clock: Date, state: {} });
  const authority = rolloutAuthority(hub, "op");
  await expect(authority.declareLoss("id")).rejects.toMatchObject({ code: "ROLLOUT_FENCED", message: "Late …" });
});

test("a placement authority's long reason is cut between words, so that no half of a token is left", async () => {
  const host = { config: {}, disk: { read: async () => Buffer.from("token") }, redactor: { add() {} } };
  const http = { send: async () => responseOf({ detail: `No ${"a".repeat(5000)}` }, 409) };
  const placement = { coordinator_url: "https://authority.invalid", token_file: "token" };
  const authority = authorityClient(host, placement, http, async () => undefined);
  await expect(authority.list()).rejects.toMatchObject({ code: "PLACEMENT_REFUSED", message: "No …" });
});
