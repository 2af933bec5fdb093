const CONTAINERS = [{ name: "shop-web-1", service: "web", image: "shop", state: "running", health: "healthy" }];

export async function call(client, method, path, token, json) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const { statusCode, body } = await client.request({ method, path, headers, body: JSON.stringify(json) });
  if (statusCode !== 200) throw new Error(`${path} gave ${statusCode}: ${await body.text()}`);
  return body.json();
}

/** Adds a node, and gives what its join string holds. */
export async function addNode(client, hub, fields) {
  const { join } = await call(client, "POST", "/v1/envs/default/nodes", hub.token, fields);
  return JSON.parse(Buffer.from(join.split(".")[1], "base64url"));
}

/** Says to the hub what an agent with the one stack `shop` would, with a token of its own. */
export class SimulatedNode {
  constructor(id) {
    this.id = id;
  }

  async enrol(client, hub) {
    const { grant } = await addNode(client, hub, { node_id: this.id });
    this.token = (
      await call(client, "POST", "/v1/auth/jwt-tenancy/login", undefined, { jwt: grant })
    ).auth.client_token;
  }

  async checkIn(client, extra = {}) {
    const { id, applied } = this;
    const host = { hostname: id, os: "Debian 13", kernel: "6.12", free_bytes: Math.floor(Math.random() * 1e10) };
    const stacks = applied
      ? [{ name: "shop", applied_sha: applied.sha, generation: applied.generation, containers: CONTAINERS }]
      : [];
    const body = { env_id: "default", node_id: id, boot_id: "boot", agent_version: "1", host, stacks, ...extra };
    this.reply = await call(client, "POST", "/v1/agent/checkin", this.token, body);
  }

  report(client, extra = {}) {
    const [{ desired_sha: sha, generation }] = this.reply.stacks;
    this.applied = { sha, generation };
    const body = { stack: "shop", result: "applied", containers: CONTAINERS, ...this.applied, ...extra };
    return call(client, "POST", "/v1/agent/report", this.token, body);
  }
}
