import { generateKeyPairSync, sign } from "node:crypto";
import { statements } from "../../../src/protocol/credentials.ts";
import { decodeInvitation } from "../../../src/protocol/invites.ts";
import type { TestHub } from "../harness.ts";

export async function inviteTo(hub: TestHub, terms = {}, env = "default") {
  const made = await hub.ok("POST", `/v1/envs/${env}/invites`, terms);
  return { ...made, secret: decodeInvitation(made.invite).secret };
}

/** What a new host sends. */
export function claimOf(secret: string, facts = {}) {
  const { publicKey, privateKey } = generateKeyPairSync("ed25519");
  const signature = sign(null, Buffer.from(statements.holds(secret)), privateKey).toString("base64url");
  const fresh = { key: publicKey.export({ format: "jwk" }).x, signature };
  return { secret, hostname: "web", machine: "0".repeat(64), fresh, ...facts };
}
