import { existsSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseConfig } from "../../../src/platform/config.ts";
import { encodeJoin } from "../../../src/protocol/join.ts";
import { isolatedEnv } from "../../lab/cli.ts";
import { type Files, tempDir, tugd } from "../../lab/index.ts";

const sent = {
  node_id: "007",
  env_id: "null",
  production: false,
  hub: { url: "https://hub.invalid:8770", ca: "the CA" },
  vault: { mount: "jwt-tenancy", role: "enrol", kv_mount: "secret" },
  grant: "first-grant",
};

function bareHost(files: Files = {}) {
  const dir = tempDir(files);
  const path = (name: string) => join(dir, name);
  const read = (name: string) => readFileSync(path(name), "utf8");
  const enroll = (input: object | string) =>
    tugd(["enroll"], { env: isolatedEnv(dir), input: typeof input === "string" ? input : encodeJoin(input) });
  return { path, read, enroll, config: () => parseConfig(read("agent.yaml"), "agent.yaml") };
}

test("enroll writes the config, the CA and private credentials, and prints none", async () => {
  const { path, read, enroll, config } = bareHost();
  const placement = { coordinator_url: "https://hub.invalid:8770/envs/null", token: "placement-token" };
  const result = await enroll(`\uFEFF\r\n ${encodeJoin({ ...sent, placement })} \r\n`);
  expect(result.exitCode, result.output).toBe(0);
  expect(config()).toMatchObject({ node_id: "007", env_id: "null", production: false, vault: sent.vault });
  expect(readFileSync(config().hub.ca_file, "utf8")).toBe("the CA");
  expect(readFileSync(config().placement.token_file, "utf8").trim()).toBe("placement-token");
  expect(read("state/bootstrap.jwt").trim()).toBe("first-grant");
  const modes = ["state", "state/bootstrap.jwt", "state/placement.token"].map(
    (name) => statSync(path(name)).mode & 0o777,
  );
  expect(modes).toEqual([0o700, 0o600, 0o600]);
  expect(result.output + read("agent.yaml")).not.toMatch(/first-grant|placement-token/);
});

test("enrolling again keeps the operator's keys and comments, and the token unless the grant is new", async () => {
  const { path, read, enroll, config } = bareHost({ "agent.yaml": "# ours\r\nsite: 010 # rack\r\nhub:\r\nvault:\r\n" });
  await enroll(sent);
  writeFileSync(path("state/token"), "earned");
  rmSync(path("state/bootstrap.jwt"));
  expect((await enroll(sent)).stdout).toContain("already enrolled");
  expect(read("state/token")).toBe("earned");
  await enroll({ ...sent, production: true, grant: "second-grant" });
  expect(existsSync(path("state/token"))).toBe(false);
  expect(read("state/bootstrap.jwt").trim()).toBe("second-grant");
  expect(config()).toMatchObject({ site: "010", production: true });
  expect(read("agent.yaml")).toMatch(/# ours\nsite: 010 # rack\n/);
});

test("a line with upgrade keys replaces the node's and says so, and one without keeps them", async () => {
  const [first, second] = ["A", "B"].map((letter) => `ed25519:${letter.repeat(43)}`);
  const { enroll, config } = bareHost({ "agent.yaml": "upgrade_keys:\n" });
  await enroll({ ...sent, upgrade_keys: [first] });
  await enroll(sent);
  expect(config().upgrade_keys).toEqual([first]);
  expect((await enroll({ ...sent, upgrade_keys: [second] })).stderr).toContain(
    `no longer sign this host's upgrades: ${first}`,
  );
  expect(config().upgrade_keys).toEqual([second]);
});

test.each([
  ["a cut paste", {}, encodeJoin(sent).slice(0, -20), "cut short"],
  ["no input", {}, "", "No join string"],
  ["plain HTTP to another host", {}, { ...sent, hub: { url: "http://hub.invalid" } }, "insecure_http"],
  ["a broken config", { "agent.yaml": "site: [" }, sent, "agent.yaml, line 1"],
])("%s is named, and nothing is written", async (_, files, input, words) => {
  const { path, enroll } = bareHost(files);
  const result = await enroll(input);
  expect(result.exitCode).not.toBe(0);
  expect(result.stderr).toContain(words);
  expect(existsSync(path("state"))).toBe(false);
});
