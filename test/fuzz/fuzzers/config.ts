import assert from "node:assert/strict";
import fc from "fast-check";
import { withSecrets } from "../../../src/bundle/init.ts";
import { parseSettings } from "../../../src/bundle/settings.ts";
import { enrol } from "../../../src/node/agent/enrol.ts";
import { parseConfig } from "../../../src/platform/config.ts";
import { agentConfigSchema, isHubAuthority } from "../../../src/platform/config-schema.ts";
import { join } from "../../protocol/sample-join.ts";
import { type Fuzzer, unlessRefused } from "../fuzzer.ts";
import { damaged, expand, piecesOf, type Text } from "../texts.ts";
import { YAML_PIECES } from "../yaml.ts";

const sound = {
  node_id: "web-1",
  env_id: "prod",
  production: true,
  hub: { url: "https://hub.example", ca_file: "/ca.pem" },
  vault: { addr: "https://vault.example", cluster_addrs: ["https://standby.example"] },
  placement: { coordinator_url: "https://hub.example", token_file: "/token" },
  compose_command: ["compose"],
  disk: { factor: 2 },
};
const paths = { configFile: "/etc/agent.yaml", stateDir: "/state" };
const nothing = async () => undefined;

const agent: Fuzzer<Text> = {
  name: "any agent.yaml gives a config and can be enrolled over, or gives a named error",
  codes: ["CONFIG_INVALID"],
  runs: 60,
  inputs: fc.oneof(
    piecesOf([...Object.keys(agentConfigSchema.shape), ...YAML_PIECES], 20),
    piecesOf(["\nhub: ", "\nvault: ", "\nsite: ", "\nnode_id: ", "\n<<: ", "&a ", "*a", "{}", "{url: a}", "a"], 8),
    damaged(sound),
  ),
  extremes: {
    "a key without a colon": ["? site"],
    "an anchor that the join replaces": ["node_id: &a x\nsite: *a"],
  },
  async check(text) {
    const content = Buffer.from(expand(text));
    await unlessRefused(["CONFIG_INVALID"], () => isHubAuthority(parseConfig(content, "agent.yaml")));
    const read = async (path) => (path === paths.configFile ? content : undefined);
    const disk = new Proxy({ read }, { get: (known, method) => known[method] ?? nothing });
    const { config } = await enrol(disk, paths, join, { warn() {} });
    assert.deepEqual([config.node_id, config.hub.url], [join.node_id, join.hub.url]);
  },
};

const settings: Fuzzer<Text> = {
  name: "any sound tugd.yaml takes another secret, or gives a named error",
  codes: ["MANIFEST_INVALID"],
  runs: 60,
  inputs: piecesOf(["\nsecrets: ", "\nregistries: ", "\n? vars", "\n<<: ", "\n---", "&a ", "*a", "{}", "~", "#"], 5),
  extremes: {
    "an empty document": ["---"],
    "a key without a colon": ["? vars"],
    "an anchor that the secrets replace": ["secrets: &a\nvars: *a"],
  },
  check(text) {
    parseSettings(expand(text), "tugd.yaml");
    assert(parseSettings(withSecrets(expand(text), "shop", ["A"]), "tugd.yaml").secrets.A);
  },
};

export const config = [agent, settings];
