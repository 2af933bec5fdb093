// What a stack's deploy gets from the hub: its bundle, secrets, digests, a move's data and its place in a rollout.
import { pathOf } from "../../protocol/routes/contract.ts";
import { lockstepOf, type Sources, type Spec } from "../stack/spec.ts";
import type { Agent } from "./agent.ts";
import { bundleUrl, downloadBundle } from "./download.ts";

/** A deploy that has its images goes on without a hub that has fallen silent. */
const PIN_TIMEOUT_MS = 5000;

export async function sourcesOf(agent: Agent, spec: Spec, mount: string | undefined): Promise<Sources> {
  const { hub } = agent;
  if (!hub) return {};
  const { stack, generation } = spec;
  const { sha, bundle_url: url } = (spec.revision !== "absent" && spec.revision) || {};
  const hold = lockstepOf(spec);
  return {
    secrets: hub.credentials.secrets({ mount, deploy: `${stack} ${sha} ${generation}` }),
    fetch: sha && url ? (signal) => downloadBundle(agent, hub, { stack, sha, url }, signal) : undefined,
    fetchOf: (sha) => (signal) => downloadBundle(agent, hub, { stack, sha, url: bundleUrl(hub, sha) }, signal),
    async pin(found, signal) {
      const { nodeImageApi } = await import("../../protocol/routes/node-images.ts");
      const body = { generation: generation ?? 0, found };
      const call = { what: "the images' digests", signal, timeoutMs: PIN_TIMEOUT_MS };
      return (await hub.call(nodeImageApi.pin, { params: { stack }, body, ...call })).pins;
    },
    dialOldNode: async (signal) => {
      const { moveApi } = await import("../../protocol/routes/moves.ts");
      const path = pathOf(moveApi.fetchData, { params: { stack }, query: { id: spec.move?.id ?? "" } });
      return hub.dial(path, { what: "the request for a move's data", signal });
    },
    // A stack in no lockstep rollout never loads that code.
    rollout: hold && (await import("../gates/lockstep/member.ts")).joinRollout(hub, hold, generation),
  };
}
