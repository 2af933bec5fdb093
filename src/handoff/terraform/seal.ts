import { z } from "zod";
import { checkDigest, DIGEST, type Document, refuseIfAny, shaped, withReceiptDigest } from "../documents.ts";
import { readReleaseReceipt } from "../receipts.ts";
import type { Inventory } from "./inventory.ts";
import { type Expectation, PLAN_RECEIPT, STATE_EFFECTS, verifyPlan } from "./verify.ts";

const TRANSITION_RECEIPT = "tugd.handoff-transition-receipt.v1";

export interface Transition {
  readonly inventory: Inventory;
  /** Each is a plan, or the receipt that `verify` gave for it. */
  readonly releasePlan: Document;
  readonly rollbackPlan: Document;
  readonly releaseReceipt: Document;
  readonly allowUnrelated?: boolean | undefined;
}

export interface TransitionReceipt extends Readonly<Record<string, unknown>> {
  readonly schema_version: typeof TRANSITION_RECEIPT;
  readonly receipt_digest: string;
}

/** One proof of the round trip: Terraform let go, tugd let go, and Terraform has it all again, unchanged. */
export function sealTransition(transition: Transition): TransitionReceipt {
  const { inventory, allowUnrelated } = transition;
  const released = readReleaseReceipt(transition.releaseReceipt);
  const problems: string[] = [];
  if ((released.stack ?? inventory.namespace) !== inventory.namespace) {
    problems.push(`it releases ${released.stack}, not ${inventory.namespace}`);
  }
  if ((released.inventory_digest ?? inventory.inventory_digest) !== inventory.inventory_digest) {
    problems.push("the stack was adopted from another inventory");
  }
  refuseIfAny(problems, `${transition.releaseReceipt.name} is for another handoff`, "Give the files of one handoff.");

  const release = verified(transition.releasePlan, { phase: "release", inventory, allowUnrelated });
  const rollback = verified(transition.rollbackPlan, { phase: "zero-change", inventory, allowUnrelated });
  return withReceiptDigest({
    schema_version: TRANSITION_RECEIPT,
    namespace: inventory.namespace,
    inventory_digest: inventory.inventory_digest,
    object_count: inventory.objects.length,
    release_plan_digest: release.plan_digest,
    release_plan_receipt_digest: release.receipt_digest,
    rollback_plan_digest: rollback.plan_digest,
    rollback_plan_receipt_digest: rollback.receipt_digest,
    installation_id: released.installation_id,
    release_id: released.release_id,
    adoption_receipt_digest: released.adoption_receipt_digest,
    release_receipt_digest: released.receipt_digest,
    reconciliation_released: true,
    live_mutation_authorized: false,
  });
}

/** A plan is verified here; a receipt must be the one that `verify` gave for this phase and inventory. */
export function verified(document: Document, expected: Expectation): { plan_digest: string; receipt_digest: string } {
  if (!("receipt_digest" in document.value)) return verifyPlan(document, expected);
  const { phase, inventory } = expected;
  const schema = z.object({
    schema_version: z.literal(PLAN_RECEIPT),
    phase: z.literal(phase),
    state_effect: z.literal(STATE_EFFECTS[phase]),
    inventory_digest: z.literal(inventory.inventory_digest),
    live_mutation_authorized: z.literal(false),
    plan_digest: z.string().regex(DIGEST),
    receipt_digest: z.string(),
  });
  checkDigest(document, "receipt_digest");
  const remedy = `Give the receipt of \`tugd handoff verify --phase ${phase}\`, or the plan itself.`;
  return shaped(document, schema, `this inventory's ${phase} receipt`, remedy);
}
