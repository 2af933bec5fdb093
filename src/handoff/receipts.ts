import { hostname } from "node:os";
import { z } from "zod";
import { Failure } from "../core/failure.ts";
import { STACK_NAME } from "../core/names.ts";
import type { Stack } from "../node/stack/stack.ts";
import { handoffReceipt, stackPaths } from "../node/stack/state/paths.ts";
import type { Disk } from "../platform/disk.ts";
import { setAside } from "../platform/stored-file.ts";
import { checkDigest, DIGEST, type Document, jsonText, parseDocument, readDocument, shaped } from "./documents.ts";

export const ADOPTION_RECEIPT = "tugd.adoption-receipt.v1";
export const RELEASE_RECEIPT = "tugd.release-receipt.v1";

type Kind = "adoption" | "release";

const digest = z.string().regex(DIGEST);

const releaseReceiptSchema = z.object({
  stack: z.string().optional(),
  installation_id: z.string().min(1),
  release_id: z.string().min(1),
  /** null for a stack that tugd started itself. */
  adoption_receipt_digest: digest.nullable(),
  /** Set when the stack was adopted from an inventory. */
  inventory_digest: digest.nullish(),
  reconciliation_released: z.literal(true),
  receipt_digest: digest,
});

export function readReleaseReceipt(document: Document): z.infer<typeof releaseReceiptSchema> {
  const remedy = "Without one, tugd may still be reconciling the stack. Run `tugd handoff release` on its node.";
  const receipt = shaped(document, releaseReceiptSchema, "a release receipt", remedy);
  checkDigest(document, "receipt_digest");
  return receipt;
}

/** Refuses a release receipt that a later adoption has made untrue. False where this host cannot tell. */
export async function confirmRelease(disk: Disk, stateDir: string, document: Document): Promise<boolean> {
  const { stack = "", installation_id, receipt_digest } = readReleaseReceipt(document);
  if (!STACK_NAME.test(stack)) return false;
  const stored = (kind: Kind): Promise<Document["value"] | undefined> =>
    readDocument(disk, handoffReceipt(stackPaths(stateDir, stack), kind)).then(
      ({ value }) => value,
      () => undefined,
    );
  if ((await stored("release"))?.receipt_digest === receipt_digest) return true;
  if ((await stored("adoption"))?.installation_id !== installation_id) return false;
  throw new Failure("HANDOFF_REFUSED", `${document.name} no longer holds: ${stack} was adopted again after it.`, {
    remedy: `Run \`tugd handoff release ${stack}\`, and give the receipt that it writes.`,
  });
}

/** A receipt of this node's own, if there is one. A file that does not match its digest is an error. */
export async function storedReceipt({ node, paths }: Stack, kind: Kind): Promise<Document | undefined> {
  const path = handoffReceipt(paths, kind);
  const content = await node.disk.read(path);
  if (!content) return undefined;
  try {
    const document = parseDocument(content, path);
    checkDigest(document, "receipt_digest");
    return document;
  } catch {
    throw new Failure("STATE_DAMAGED", `${path} was damaged and is set aside as ${await setAside(node.disk, path)}.`, {
      remedy: "What runs was not touched. Run the command again.",
    });
  }
}

export async function storeReceipt({ node, paths }: Stack, kind: Kind, receipt: object): Promise<void> {
  await node.disk.makeFolder(paths.receipts);
  await node.disk.write(handoffReceipt(paths, kind), jsonText(receipt));
}

/** One stack on one node. */
export function installationId({ node, name }: Stack): string {
  return `${node.config.node_id ?? hostname()}/${name}`;
}
