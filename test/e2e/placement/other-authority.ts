import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

export const TOKEN = "the-other-authority's-token";

type Step = "list" | "activate" | "release";

/** An authority that is not tugd's hub: it speaks protocol 1 and nothing more, and fails when the test says so. */
export async function startOtherAuthority() {
  const authority = {
    url: "",
    revision: 1,
    owners: {} as Record<string, string>,
    activations: [] as { service: string; token: string; node: string; revision: number }[],
    requests: [] as { service: string; stop_revision: number | null }[],
    /** `down` answers 503 and does nothing; `mute` does the work and loses the reply. */
    faults: {} as Partial<Record<Step, "down" | "mute">>,
    /** Runs while a reservation is being decided. */
    deciding: undefined as (() => Promise<unknown>) | undefined,
    close: () => server.close().closeAllConnections(),
  };

  function list(): [number, object] {
    const deployments = Object.entries(authority.owners).map(([stack, node]) => [stack, { instances: [{ node }] }]);
    const plan = {
      revision: authority.revision,
      nodes: { a: "", b: "" },
      deployments: Object.fromEntries(deployments),
    };
    return [200, { plan, activations: authority.activations }];
  }

  async function activate({ service, node, stop_revision }): Promise<[number, object]> {
    authority.requests.push({ service, stop_revision });
    await authority.deciding?.();
    const excluded = (authority.owners[service] ?? node) !== node;
    const allowed = stop_revision === null ? !excluded : excluded && stop_revision === authority.revision;
    if (!allowed || authority.activations.some((held) => held.service === service)) return [409, { detail: "No." }];
    const token = randomUUID();
    authority.activations.push({ service, token, node, revision: authority.revision });
    return [200, { token }];
  }

  function release(token: string): [number, object] {
    authority.activations = authority.activations.filter((held) => held.token !== token);
    return [200, {}];
  }

  const server = createServer(async (request, response) => {
    const step: Step = ({ GET: "list", POST: "activate", DELETE: "release" } as const)[request.method];
    const fault = authority.faults[step];
    if (request.headers.authorization !== `Bearer ${TOKEN}`) return void response.writeHead(401).end();
    if (fault === "down") return void response.writeHead(503).end();
    const body = await text(request);
    const [status, reply] = await {
      list,
      activate: () => activate(JSON.parse(body)),
      release: () => release(request.url.split("/").at(-1)),
    }[step]();
    if (fault === "mute") response.destroy();
    else response.writeHead(status).end(JSON.stringify(reply));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  authority.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return authority;
}
