import { createHash, createHmac, timingSafeEqual } from "node:crypto";

/**
 * What the hub shows at a node's endpoint in place of that node's token. The endpoint is plain HTTP and the hub
 * must store what it shows, so this one can ask questions but cannot act as the node.
 */
export function inspectionToken(nodeToken: string): string {
  return createHmac("sha256", nodeToken).update("tugd inspection").digest("hex");
}

/** Compares in constant time, whatever the lengths. */
export function sameToken(given: string, expected: string): boolean {
  const digest = (text: string): Buffer => createHash("sha256").update(text).digest();
  return timingSafeEqual(digest(given), digest(expected));
}
