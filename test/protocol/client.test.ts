import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { gzipped } from "../../src/dashboard/main.tsx?bundled";
import { routes } from "../../src/hub/modules.ts";
import { agentApi } from "../../src/protocol/routes/agent.ts";
import { client } from "../../src/protocol/routes/contract.ts";
import { fleetApi } from "../../src/protocol/routes/fleet.ts";
import { hubApi } from "../../src/protocol/routes/hub.ts";
import { inEnv, placementApi } from "../../src/protocol/routes/placement.ts";
import { lockstepApi, rolloutApi } from "../../src/protocol/routes/rollouts.ts";
import { secretApi } from "../../src/protocol/routes/secrets.ts";
import { stackApi } from "../../src/protocol/routes/stacks.ts";

function answering(json) {
  const sent = [];
  const send = async (request) => {
    sent.push(request);
    return json;
  };
  return { sent, call: client({ send, unreadable: () => "unreadable" }) };
}

test("a name stays one segment of the path, and a value one part of the query", async () => {
  const { sent, call } = answering({});
  await call(inEnv(placementApi.moveProgress), {
    params: { env: "a/b", service: ":env?#" },
    query: { to: "x&y=1", absent: undefined },
  });
  expect(sent).toEqual([{ method: "GET", path: "/envs/a%2Fb/deployments/moves/%3Aenv%3F%23?to=x%26y%3D1" }]);
});

test("a reply that breaks the contract never reaches the caller", async () => {
  expect(await answering({ envs: [] }).call(fleetApi.listEnvs)).toEqual({ envs: [] });
  expect(await answering({ envs: 5 }).call(fleetApi.listEnvs)).toBe("unreadable");
});

test("another tenancy server may answer a report with anything", async () => {
  expect(await answering("thanks").call(agentApi.report, { body: {} })).toBe("thanks");
});

test("the hub serves every contract", () => {
  const named = ({ method, path }) => `${method} ${path}`;
  const apis = [agentApi, fleetApi, hubApi, lockstepApi, placementApi, rolloutApi, secretApi, stackApi];
  const served = routes.map(named);
  const contracts = apis.flatMap((api) => Object.values(api)).map(named);
  expect(contracts.filter((contract) => !served.includes(contract))).toEqual([]);
});

test("the dashboard's script carries no schemas", () => {
  const js = Object.values(gzipped)
    .map((file) => gunzipSync(Buffer.from(file, "base64")))
    .join("");
  expect(js).toContain("/v1/fleet/grid");
  expect(js).not.toMatch(/_zod/);
});
