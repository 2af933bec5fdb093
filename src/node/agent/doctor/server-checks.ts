import { join } from "node:path";
import { tokenIn } from "../../../core/decode.ts";
import { formatAge } from "../../../core/duration.ts";
import { isFailure } from "../../../core/failure.ts";
import { Secret } from "../../../core/secret.ts";
import { clockSkewMs, exchange, type Http, type HttpReply, readCa, urlAt } from "../../../platform/http/http.ts";
import { hubFailure, hubServer } from "../../../platform/hub/replies.ts";
import { lookUp } from "../../../platform/vault/tokens.ts";
import { configuredVault, vaultAt } from "../../../platform/vault/vault.ts";
import { VAULT_SETUP_AGAIN } from "../../../protocol/secrets.ts";
import { hubIssuer } from "../../credentials/issuer.ts";
import { loadNodeKey } from "../../credentials/node-key.ts";
import { ENROL } from "../../credentials/tokens.ts";
import type { Node } from "../../stack/node.ts";
import { peekAgentState } from "../memory.ts";
import { type Checked, fail, ok, skip, warn } from "./finding.ts";

const TIMEOUT_MS = 10_000;
/** Vault refuses a JWT when clocks differ by more. */
const MAX_SKEW_MS = 60_000;
const NO_HUB = skip("The config names no hub.");

export type HubProbe = Promise<{ reply: HttpReply; atMs: number } | undefined>;

/** Not a check-in, which would tell the hub that an agent runs here. */
export async function probeHub({ config, disk, clock }: Node, http: Http): HubProbe {
  if (!config.hub) return undefined;
  const server = hubServer(config, await readCa(disk, config.hub.ca_file));
  const url = urlAt(config.hub.url, "/healthz");
  const reply = await exchange(http, { server, method: "GET", url, timeoutMs: TIMEOUT_MS });
  return { reply, atMs: clock.now() };
}

export async function checkClock(probe: HubProbe): Promise<Checked> {
  const answer = await probe.catch((error: unknown) => {
    if (isFailure(error, "CLOCK_WRONG")) throw error;
  });
  const skewMs = answer ? clockSkewMs(answer.reply.headers, answer.atMs) : undefined;
  if (skewMs === undefined) return skip("No hub told its time.");
  if (Math.abs(skewMs) <= MAX_SKEW_MS) return ok("This host's clock agrees with the hub's.");
  const fact = `This host's clock is ${formatAge(Math.abs(skewMs))} ${skewMs > 0 ? "ahead of" : "behind"} the hub's.`;
  return { ...fail(fact, "Set the one that is wrong (`timedatectl set-ntp true`)."), code: "CLOCK_WRONG" };
}

export async function checkHub(node: Node, probe: HubProbe): Promise<Checked> {
  const answer = await probe;
  if (!answer) return NO_HUB;
  const { status } = answer.reply;
  // Other tenancy servers need not have this route, so a 401 or 404 is an answer too.
  if (status >= 500 || (status >= 300 && status < 400)) throw hubFailure(answer.reply, "/healthz", answer.atMs);
  const lastMs = (await peekAgentState(node).catch(() => undefined))?.last_checkin_ms;
  const fact = `${new URL(node.config.hub?.url ?? "").origin} answers`;
  if (lastMs === undefined) return warn(`${fact}, but this node has never checked in.`, "Run `tugd tick`.");
  return ok(`${fact}; the last check-in was ${formatAge(answer.atMs - lastMs)} ago.`);
}

export async function checkVault(node: Node, http: Http): Promise<Checked> {
  const { config, disk, clock, stateDir, redactor } = node;
  if (!config.hub) return NO_HUB;
  const address = await configuredVault(disk, config, config.hub.url);
  const vault = vaultAt(http, clock, address);
  const where = new URL(address.addr).origin;
  const has = async (name: string): Promise<boolean> => (await disk.stat(join(stateDir, name))) !== undefined;
  const token = tokenIn(await disk.read(join(stateDir, "token")));
  if (!token) {
    // Refused for want of a token, but a vault that is sealed or away says so first.
    await vault({ method: "GET", route: "auth/token/lookup-self" });
    if (await has("bootstrap.jwt")) return warn(`${where} answers, but the grant is not used yet.`, "Run `tugd tick`.");
    // An invite leaves only a key, which gets a token once the host is approved.
    const approve = `If it came by an invite, run \`tugd node approve ${config.node_id}\` against the hub. If not: `;
    const remedy = (await loadNodeKey(node)) ? approve + ENROL : ENROL;
    return {
      ...fail(`${where} answers, but this node has neither token nor grant.`, remedy),
      code: "AGENT_NOT_ENROLLED",
    };
  }
  redactor.add(token);
  const facts = await lookUp(vault, new Secret(token));
  if (facts)
    return ok(`${where} accepts this node's token${facts.ttl ? ` for another ${formatAge(facts.ttl * 1000)}` : ""}.`);
  const remedy = `Run \`tugd tick\`, which gets a new one unless the node was revoked. If it was: ${ENROL}`;
  return { ...fail(`${where} no longer accepts this node's token.`, remedy), code: "AGENT_UNAUTHENTICATED" };
}

/** Whether the node reads the secrets of its stacks, and no others. The other checks tell of a hub or token that fails. */
export async function checkSecrets(node: Node, http: Http): Promise<Checked> {
  const { config, disk, stateDir, redactor } = node;
  const { hub, env_id: envId = "", node_id: nodeId = "" } = config;
  const token = hub && tokenIn(await disk.read(join(stateDir, "token")));
  if (!hub || !token) return skip("This node has no token from a hub.");
  redactor.add(token);
  const server = hubServer(config, await readCa(disk, hub.ca_file));
  const issuer = hubIssuer(node, http, { url: hub.url, server, envId, nodeId });
  const access = await issuer.secretAccess(new Secret(token), await loadNodeKey(node));
  if (!access) return skip("The hub did not say which secrets this node reads.");
  if (access.whole_environment) return warn(VAULT_SETUP_AGAIN.fact, VAULT_SETUP_AGAIN.remedy);
  if (access.obstacle) return fail(access.obstacle, "Keep several values in one secret, or rename such paths.");
  return ok(`This node reads only the secrets that its stacks name (${access.paths.length}).`);
}
