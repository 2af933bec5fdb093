import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject, sign } from "node:crypto";
import { join } from "node:path";
import { attempt } from "../../core/attempt.ts";
import type { Secret } from "../../core/secret.ts";
import { setAside } from "../../platform/stored-file.ts";
import { PROOF_HEADERS, statements } from "../../protocol/credentials.ts";
import type { Node } from "../stack/node.ts";

/** The key pair that makes this node the one that enrolled. The private half never leaves `node.key`. */
export interface NodeKey {
  sign(statement: string): string;
  /** Headers which say that the holder of this key also holds `credential`. */
  proofFor(credential: Secret): Record<string, string>;
}

export type KeyPlace = Pick<Node, "disk" | "stateDir" | "log">;

const pathOf = (node: KeyPlace): string => join(node.stateDir, "node.key");

export async function loadNodeKey(node: KeyPlace): Promise<NodeKey | undefined> {
  const path = pathOf(node);
  const pem = await node.disk.read(path);
  if (!pem) return undefined;
  const key = attempt(() => createPrivateKey(pem));
  if (key?.asymmetricKeyType === "ed25519") return nodeKey(key);
  node.log.warn(`STATE_DAMAGED: ${path} was damaged and is set aside as ${await setAside(node.disk, path)}.`);
  return undefined;
}

/** Stores the key before anything is signed with it: a hub that has seen it accepts no other. */
export async function createNodeKey(node: Node): Promise<NodeKey> {
  const key = newNodeKey(node);
  await key.store();
  return key;
}

export function newNodeKey(node: KeyPlace): NodeKey & { store(): Promise<void> } {
  const { privateKey } = generateKeyPairSync("ed25519");
  const store = () => node.disk.write(pathOf(node), privateKey.export({ type: "pkcs8", format: "pem" }));
  return { ...nodeKey(privateKey), store };
}

function nodeKey(privateKey: KeyObject): NodeKey {
  const signed = (statement: string): string => sign(null, Buffer.from(statement), privateKey).toString("base64url");
  return {
    sign: signed,
    proofFor: (credential) => ({
      [PROOF_HEADERS.key]: String(createPublicKey(privateKey).export({ format: "jwk" }).x),
      [PROOF_HEADERS.holds]: signed(statements.holds(credential.reveal())),
    }),
  };
}
