import { nodeFrom } from "../../node/credentials/test-node.ts";
import { bundleOf, publish } from "../fleet.ts";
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
      const bundle = await bundleOf("1", { "tugd.yaml": `stack: ${stack}\n${manifest}` }, { stack });
      await publish(hub, bundle, { env, ...request });
      return bundle.sha;
    },
    /** Publishes a stack that names these secrets, so that nodes may read them. */
    name(entries: { path: string; key?: string }[], stack = "app", request = {}) {
      const named = Object.fromEntries(entries.map((entry, at) => [`V${at}`, entry]));
      return operator.publish(stack, `secrets: ${JSON.stringify(named)}`, request);
    },
    /** Sets each secret to its own path, and names them. */
    async give(paths: string[], stack = "app", request = {}) {
      for (const path of paths) await operator.set(path, path);
      return operator.name(
        paths.map((path) => ({ path })),
        stack,
        request,
      );
    },
    forget: (path: string) => hub.ok("DELETE", `${secrets}?path=${path}&all_versions=true`),
  };
  return operator;
}
