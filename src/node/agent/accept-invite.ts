import { hostname } from "node:os";
import { sha256 } from "../../core/canonical-json.ts";
import { Secret } from "../../core/secret.ts";
import type { Disk } from "../../platform/disk.ts";
import { PROOF_HEADERS } from "../../protocol/credentials.ts";
import type { Admission, Invitation, InviteClaim, KeyProof } from "../../protocol/invites.ts";
import { forgetCredentials } from "../credentials/files.ts";
import { type KeyPlace, loadNodeKey, type NodeKey, newNodeKey } from "../credentials/node-key.ts";

/** An image often keeps the first. The hardware's own ids tell its clones apart even then. */
const MACHINE_IDS = ["/etc/machine-id", "/sys/class/dmi/id/product_uuid", "/proc/device-tree/serial-number"];

async function machineOf(disk: Disk): Promise<string> {
  const ids = await Promise.all(MACHINE_IDS.map((path) => disk.read(path).catch(() => undefined)));
  return sha256(JSON.stringify(["tugd machine", ...ids.map((id) => id?.toString().trim())]));
}

/**
 * Asks the hub for an id. Unless the hub knows this very machine by its key, that key may have come with an image, so
 * a new one takes its place. The node's first request then fetches its grant with the key.
 */
export async function acceptInvite(
  place: KeyPlace,
  { secret, hub, insecure_http, upgrade_keys }: Invitation,
  ask: (claim: InviteClaim) => Promise<Admission>,
): Promise<Admission> {
  const { disk, stateDir } = place;
  const proofBy = (key: NodeKey): KeyProof => {
    const headers = key.proofFor(new Secret(secret));
    return { key: headers[PROOF_HEADERS.key] ?? "", signature: headers[PROOF_HEADERS.holds] ?? "" };
  };
  await disk.makeFolder(stateDir);
  const [earlier, fresh] = [await loadNodeKey(place), newNodeKey(place)];
  const proofs = { fresh: proofBy(fresh), earlier: earlier && proofBy(earlier) };
  const admission = await ask({ secret, hostname: hostname(), machine: await machineOf(disk), ...proofs });
  if (admission.key === "fresh") {
    await forgetCredentials(disk, stateDir);
    await fresh.store();
  }
  // The line is the operator's word on whom to trust, and the reply only the hub's.
  return { ...admission, join: { ...admission.join, hub, insecure_http, upgrade_keys } };
}
