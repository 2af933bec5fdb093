import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { packFolder } from "../../../src/bundle/pack.ts";
import { Secret } from "../../../src/core/secret.ts";
import { checkIn } from "../../../src/hub/checkin/checkin.ts";
import { receiveReport } from "../../../src/hub/checkin/record-report.ts";
import { requireNode } from "../../../src/hub/store/lookup.ts";
import { checkinSchema, reportSchema } from "../../../src/protocol/checkin.ts";
import { decodeJoin } from "../../../src/protocol/join.ts";
import { tempDir } from "../../lab/index.ts";
import type { HubOptions, OpenTestHub, TestHub } from "../harness.ts";
import { deploymentsFor } from "./rules/cases.ts";

export const SHARED_TOKEN = "the-token-of-other-agents";

/** A server on loopback that ends with the test. Gives its URL. */
export async function serveOnLoopback(listener: RequestListener) {
  const server = createServer(listener).listen({ port: 0, host: "127.0.0.1", backlog: 1024 });
  await once(server, "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

const idle = () => ({ running: [] as string[], busy: [] as string[], protocol: 1, reachable: true, claims: {} });

/** A hub, and agents of another kind whose endpoints answer what the test tells them to. */
export async function openScene(open: OpenTestHub, names = ["a", "b", "c"], options: HubOptions = {}) {
  const placement = { sharedToken: new Secret(SHARED_TOKEN), inspectTimeoutMs: 120_000, ...options.placement };
  const hub = await open({ ...options, placement });
  const nodes = Object.fromEntries(names.map((name) => [name, idle()]));
  const asked: { node: string; service: string; bearer?: string }[] = [];
  const stateOf = (node: string, service: string) => ({
    protocol: nodes[node].protocol,
    node,
    coordinator_url: hub.url,
    running: nodes[node].running.includes(service),
    busy: nodes[node].busy.includes(service),
    containers: [],
    ...nodes[node].claims,
  });
  let gate: (() => Promise<void>) | undefined;
  const base = await serveOnLoopback(async (request, response) => {
    const [, node, , service] = request.url.split("/");
    asked.push({ node, service, bearer: request.headers.authorization });
    if (!nodes[node].reachable) return void response.destroy();
    const answer = JSON.stringify(stateOf(node, service));
    await gate?.();
    response.end(answer);
  });
  const addresses: Record<string, string | null> = Object.fromEntries(names.map((name) => [name, `${base}/${name}`]));
  const listing = () => hub.ok("GET", "/deployments");

  return {
    hub,
    nodes,
    asked,
    addresses,
    stateOf,
    listing,
    /** Another hub on the same PostgreSQL, or this one again after it was closed. */
    another: () => open({ ...options, ...hub.same, publicUrl: hub.url, placement }),
    async save(owners: Record<string, string[]>, more = {}, via = hub) {
      const { revision } = (await via.ok("GET", "/deployments")).plan;
      const plan = { revision, nodes: addresses, deployments: deploymentsFor(owners), ...more };
      return via.call("PUT", "/deployments", plan);
    },
    reserve: (service: string, node: string, more = {}, via = hub) =>
      via.call("POST", "/deployments/activate", { service, node, ...more }),
    release: (token: string, via = hub) => via.call("DELETE", `/deployments/activations/${token}`),
    /** Keeps the next `count` answers, as they are now, on their way until `deliver` is called. */
    delayAnswers(count: number) {
      let deliver: () => void;
      const delivered = new Promise<void>((resolve) => {
        deliver = resolve;
      });
      const arrived = new Promise<void>((resolve) => {
        gate = () => {
          if (--count > 0) return delivered;
          gate = undefined;
          resolve();
          return delivered;
        };
      });
      return { arrived, deliver: () => deliver() };
    },
  };
}

export type Scene = Awaited<ReturnType<typeof openScene>>;

/** Adds a node and checks it in, as its agent would. */
export async function enrol(hub: TestHub, nodeId: string, placement?: { address: string | null }, envId = "default") {
  const added = await hub.ok("POST", `/v1/envs/${envId}/nodes`, { node_id: nodeId, placement });
  const node = {
    placement: decodeJoin(added.join).placement,
    /** False for an agent of another kind. */
    prefetches: true,
    reply(stacks: object[] = [], via = hub) {
      const facts = { boot_id: "1", agent_version: "1", host: {}, prefetches: node.prefetches || undefined };
      const checkin = checkinSchema.parse({ env_id: envId, node_id: nodeId, stacks, ...facts });
      return checkIn(via.hub, { kind: "node", nodeId, envId }, checkin, via.hub.stopping);
    },
    /** Gives its directives. */
    checkIn: async (stacks: object[] = [], via = hub) => (await node.reply(stacks, via)).stacks,
    /** Answers its directive for the stack. */
    async report(stack: string, result: string, more = {}) {
      const { stacks, prefetch = [] } = await node.reply();
      const { desired_sha: sha = null, generation } = [...stacks, ...prefetch].find(({ name }) => name === stack);
      const report = reportSchema.parse({ stack, sha, generation, result, ...more });
      await receiveReport(hub.hub, await requireNode(hub.hub.db, nodeId), report);
    },
    call: (method: string, path: string, body?: unknown, via = hub) =>
      via.call(method, path, body, { token: node.placement.token }),
  };
  await node.checkIn();
  return node;
}

/** Publishes a stack whose content is told apart by `version`. */
export async function publish(hub: TestHub, stack: string, request = {}, version = "1") {
  const dir = tempDir({ "compose.yaml": `name: ${stack}\nservices: {app: {image: "app:${version}"}}\n` });
  const outFile = join(tempDir(), "bundle.tgz");
  const { sha } = await packFolder(dir, { outFile });
  await hub.ok("PUT", `/v1/envs/default/stacks/${stack}/bundles/${sha}`, readFileSync(outFile));
  const reply = await hub.call("POST", `/v1/envs/default/stacks/${stack}/publish`, { sha, ...request });
  return { ...reply, sha, nodeIds: reply.body.nodes?.map(({ node_id }) => node_id) };
}
