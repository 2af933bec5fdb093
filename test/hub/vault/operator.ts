import { readFileSync } from "node:fs";
import { join } from "node:path";
import { packFolder } from "../../../src/bundle/pack.ts";
import { nodeFrom } from "../../agent/credentials/test-node.ts";
import { tempDir } from "../../lab/index.ts";
import type { TestHub } from "../harness.ts";

let environments = 0;

/** An operator of a new environment on this hub, so that tests can share one vault. */
export async function operatorOf(hub: TestHub, env = `env${++environments}`) {
  await hub.ok("POST", "/v1/envs", { env_id: env, production: false });
  const secrets = `/v1/envs/${env}/secrets`;
  const operator = {
    env,
    secrets,
    join: async (node_id = "n1"): Promise<string> => (await hub.ok("POST", `/v1/envs/${env}/nodes`, { node_id })).join,
    async enrolled(nodeId = "n1") {
      const node = await nodeFrom(await operator.join(nodeId));
      await node.checkIn();
      return node;
    },
    revoke: (nodeId = "n1") => hub.ok("POST", `/v1/nodes/${nodeId}/revoke`),
    set: (path: string, value: string, key?: string) => hub.ok("PUT", secrets, { path, key, value }),
    onStack: (stack: string, verb: string, body?: object) =>
      hub.call("POST", `/v1/envs/${env}/stacks/${stack}/${verb}`, body),
    async publish(stack: string, manifest = "", request = {}) {
      const dir = tempDir({
        "compose.yaml": "services: {web: {image: web}}",
        "tugd.yaml": `stack: ${stack}\n${manifest}`,
      });
      const { sha, file } = await packFolder(dir, { outFile: join(tempDir(), "bundle") });
      await hub.ok("PUT", `/v1/envs/${env}/stacks/${stack}/bundles/${sha}`, readFileSync(file));
      await hub.ok("POST", `/v1/envs/${env}/stacks/${stack}/publish`, { sha, ...request });
      return sha;
    },
  };
  return operator;
}
