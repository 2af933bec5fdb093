import { randomUUID } from "node:crypto";
import { expect } from "vitest";
import { driveRollouts } from "../../../src/hub/rollouts/drive.ts";
import { addNode, bundleOf, deployInTurn, publish, type WireNode } from "../fleet.ts";
import type { TestHub } from "../harness.ts";

/** A wire node that also plays its part in a lockstep. */
function asMember(node: WireNode, via: { hub: TestHub }) {
  const member = {
    ...node,
    boot: "boot-1",
    runtime: randomUUID(),
    seat: async () => (await node.checkin({ boot_id: member.boot })).lockstep?.[0],
    async receipt(changes = {}) {
      const { operation, round, sha, plan_revision } = await member.seat();
      const runtime = { node: node.node_id, boot_id: member.boot, runtime_id: member.runtime };
      return { operation, round, ...runtime, sha, plan_revision, protocol_version: 5, ...changes };
    },
    send: (action: string, receipt, hub = via.hub) =>
      hub.call("POST", `/v1/agent/rollouts/${receipt.operation}/${action}`, receipt, { token: node.token }),
    certify: async (changes = {}) => member.send("receipts", await member.receipt(changes)),
    confirm: async (changes = {}) => member.send("confirmations", await member.receipt(changes)),
    /** Confirms, and reports how the switch went. */
    async switchOver(report = {}) {
      const { sha, directive } = await member.seat();
      expect((await member.confirm()).status).toBe(200);
      await node.report({ sha, generation: directive.generation, result: "applied", work: "deploy", ...report });
      node.stacks.set("shop", { name: "shop", applied_sha: sha, generation: directive.generation, containers: [] });
    },
  };
  return member;
}

/** Nodes that run `old`, unless `fresh`, and a bundle `next` to roll out. Calls go to whichever hub is `fleet.hub`. */
export async function fleetOn(hub: TestHub, names = ["a", "b", "c"], { fresh = false } = {}) {
  const via = { hub };
  const relay = { ok: (...args) => via.hub.ok(...args), call: (...args) => via.hub.call(...args) };
  const nodes = [];
  for (const name of names) nodes.push(asMember(await addNode(relay, name), via));
  const [old] = fresh ? [] : await deployInTurn(hub, nodes, "old");
  for (const node of nodes) await node.checkin();
  let id: string;

  const fleet = Object.assign(via, {
    nodes,
    old,
    next: await bundleOf("next"),
    async start(request: object) {
      id = (await publish(via.hub, fleet.next, request)).rollout_id;
      return id;
    },
    follow(rolloutId: string) {
      id = rolloutId;
    },
    /** The status, once the leader has done all that it can. */
    async status() {
      for (let step = 0; step < 3; step++) await driveRollouts(via.hub.hub);
      return via.hub.ok("GET", `/v1/rollouts/${id}`);
    },
    states: async () => (await fleet.status()).nodes.map(({ state }) => state),
    control: (verb: string) => via.hub.call("POST", `/v1/rollouts/${id}/${verb}`),
    audit: () => via.hub.ok("GET", `/v1/rollouts/${id}/audit`),
    /** Everyone certifies, and then shows that it is still there. */
    async certifyAll() {
      for (const node of [...nodes, ...nodes]) expect((await node.certify()).status).toBe(200);
      return fleet.status();
    },
    directives: () => Promise.all(nodes.map(async (node) => (await node.checkin({ boot_id: node.boot })).stacks[0])),
  });
  return fleet;
}

export const refusal = (status: number, detail: RegExp) => ({
  status,
  body: { detail: expect.stringMatching(detail) },
});
