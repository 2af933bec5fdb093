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

function statusOf({ sha, generation }) {
  const running = { sha, generation, release_id: null, health: "healthy", detail: "", starts: "0" };
  const attempt = { sha, generation, state: "succeeded", detail: "" };
  return { name: "shop", applied_sha: sha, generation, containers: CONTAINERS, running, attempt };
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
    const who = { env_id: "default", node_id: id, boot_id: "boot", agent_version: "1" };
    const said = { host: { ...host, supports: ["specs"] }, stacks: applied ? [statusOf(applied)] : [] };
    const body = { ...who, ...said, observed_at: Date.now(), ...extra };
    this.reply = await call(client, "POST", "/v1/agent/checkin", this.token, body);
  }

  /** A hub that answers without `specs` is an older one, which learns from heartbeats how a stack stands. */
  get sendsHeartbeats() {
    return !this.reply.specs;
  }

  /** What the last reply has it run. */
  get wanted() {
    const [{ generation, revision, desired_sha }] = this.reply.specs ?? this.reply.stacks;
    return { sha: revision?.sha ?? desired_sha, generation };
  }

  report(client, extra = {}) {
    this.applied = this.wanted;
    const body = { stack: "shop", result: "applied", containers: CONTAINERS, ...this.applied, ...extra };
    return call(client, "POST", "/v1/agent/report", this.token, body);
  }
}
