import { z } from "zod";
import { checkDigest, DIGEST, type Document, shaped } from "./documents.ts";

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
