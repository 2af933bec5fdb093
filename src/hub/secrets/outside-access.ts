import { hashJson } from "../../core/canonical-json.ts";
import { messageOf } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { VAULT_SETUP_AGAIN } from "../../protocol/secrets.ts";
import { type Hub, perHub } from "../hub.ts";
import { underReview } from "../reconcile/review-gate.ts";
import { findEnrolment } from "./credentials/enrolments.ts";
import { LEASE_TTL_MS } from "./credentials/jwts.ts";
import { byNode, pathsOf, readablePaths, type Use, usesOf } from "./node-secrets.ts";
import { type OutsideLink, outsideLinkOf } from "./outside-link.ts";

// Keeps a real vault's idea of each node's paths in line with its specs. The vault fills in a templated policy
// at each request, so a login by the hub in a node's name changes what the token that the node holds can read.

/** Until its lease expires, with Vault's leeway, a node can log in again and so bring back the paths in it. */
const RESTATE_MS = LEASE_TTL_MS + 2 * 60_000;

/** By node: what this hub last told the vault, and when. */
const statedOf = perHub(() => new Map<string, { readonly digest: string; readonly atMs: number }>());
const setUpOf = perHub((): { narrows?: boolean; atMs: number } => ({ atMs: 0 }));

/** Whether the vault holds nodes to their paths. One that an earlier tugd set up gives them their whole environment. */
export async function vaultNarrows(hub: Hub, link: OutsideLink): Promise<boolean> {
  const known = setUpOf(hub);
  if (known.narrows && hub.clock.elapsed() - known.atMs < RESTATE_MS) return true;
  const narrows = await link.hasPathClaims();
  const isNews = narrows !== known.narrows;
  Object.assign(known, { narrows, atMs: hub.clock.elapsed() });
  if (isNews) for (const warning of vaultWarnings(hub)) hub.log.warn(warning);
  return narrows;
}

/** What `vaultNarrows` last found, for a transaction, which may not ask. */
export function vaultNarrowed(hub: Hub): boolean {
  return setUpOf(hub).narrows === true;
}

/** For an operator, from what `vaultNarrows` last found. */
export function vaultWarnings(hub: Hub): string[] {
  return setUpOf(hub).narrows === false ? [`${VAULT_SETUP_AGAIN.fact} ${VAULT_SETUP_AGAIN.remedy}`] : [];
}

/** Just after `vault-setup`, the vault knows no node's paths. */
export function awaitsPaths(hub: Hub, nodeId: string): boolean {
  return vaultNarrowed(hub) && !statedOf(hub).has(nodeId);
}

/** Tells the vault of the node's paths: `always`, or if they have changed. A failure is left to the next round. */
export async function restatePaths(hub: Hub, nodeId: string, when: "always" | "changed"): Promise<void> {
  const link = outsideLinkOf(hub);
  if (!link) return;
  try {
    const paths = await readablePaths(hub.db, nodeId);
    const isDue = (when === "always" && paths.length > 0) || statedOf(hub).get(nodeId)?.digest !== hashJson(paths);
    if (isDue && (await vaultNarrows(hub, link))) await state(hub, link, nodeId, paths);
  } catch (error) {
    hub.log.warn(`Could not tell the vault which secrets ${nodeId} may read: ${messageOf(error)}`);
  }
}

/**
 * For every node, so that one which never checks in again still loses the secrets of a stack that was taken from it.
 */
export async function restateAll(hub: Hub, link: OutsideLink): Promise<void> {
  if (!(await vaultNarrows(hub, link))) return;
  const uses = byNode(await usesOf(hub.db, {}));
  const enrolled = await hub.db.selectFrom("enrolments").select("node_id").where("grant_jti", "is not", null).execute();
  for (const { node_id } of enrolled) {
    if (hub.stopping.aborted) return;
    const paths = pathsOf(uses.get(node_id) ?? []);
    const stated = statedOf(hub).get(node_id);
    if (stated?.digest !== hashJson(paths) || hub.clock.elapsed() - stated.atMs >= RESTATE_MS) {
      await state(hub, link, node_id, await readablePaths(hub.db, node_id));
    }
  }
}

async function state(hub: Hub, link: OutsideLink, node_id: string, paths: readonly string[]): Promise<void> {
  const { env_id, grant_jti } = (await findEnrolment(hub.db, node_id)) ?? {};
  // A restored hub's specs may give a node what it has lost since the backup.
  if (!env_id || !grant_jti || (await underReview(hub))) return;
  const digest = hashJson(paths);
  const refusal = await link.logInFor({ env_id, node_id, grant_jti }, pathClaims(paths));
  const trouble = refusal ?? obstacleTo(node_id, paths);
  if (trouble && statedOf(hub).get(node_id)?.digest !== digest) hub.log.warn(`Secrets of ${node_id}: ${trouble}`);
  statedOf(hub).set(node_id, { digest, atMs: hub.clock.elapsed() });
  // This login may have overtaken one with newer paths, from this hub or another.
  const latest = await readablePaths(hub.db, node_id);
  if (hashJson(latest) !== digest) await state(hub, link, node_id, latest);
}

/** A sentence for each node that a real vault could not give all the secrets of its assigned stacks. */
export function obstaclesIn(uses: readonly Use[]): string[] {
  const assigned = byNode(uses.filter((use) => use.assigned));
  return [...assigned].flatMap(([nodeId, own]) => obstacleTo(nodeId, pathsOf(own)) ?? []);
}

// A real vault learns a node's paths from the claims of its latest login. The nodes' policy has a templated line for
// each claim, so the hub needs no right to write policies.

/** Vault keeps 64 facts of a login, and four say whose it is. */
export const MAX_PATHS = 60;
const MAX_CLAIM_BYTES = 512;

export const PATH_CLAIMS = Array.from({ length: MAX_PATHS }, (_, at) => `path_${at}`);

/** In a policy, `*` and `+` would match other paths. */
function fitsPolicy(path: string): boolean {
  return !/[*+]/.test(path) && Buffer.byteLength(path) <= MAX_CLAIM_BYTES;
}

export function pathClaims(paths: readonly string[]): Record<string, string> {
  const given = paths.filter(fitsPolicy).slice(0, MAX_PATHS);
  return Object.fromEntries(given.map((path, at) => [PATH_CLAIMS[at], path]));
}

/** Why a real vault cannot give a node all of these paths, if it cannot. */
export function obstacleTo(nodeId: string, paths: readonly string[]): string | undefined {
  const unfit = paths.filter((path) => !fitsPolicy(path));
  if (unfit.length > 0) {
    return `The stacks of ${nodeId} name ${someOf(unfit)}, and a vault's policy takes no path with \`*\` or \`+\`, or over ${MAX_CLAIM_BYTES} bytes.`;
  }
  if (paths.length <= MAX_PATHS) return undefined;
  return `The stacks of ${nodeId} name ${paths.length} secret paths, and a real vault gives a node at most ${MAX_PATHS}.`;
}
