import type { Command } from "commander";
import { defineInventory } from "./inventory.ts";
import { definePrepare } from "./prepare.ts";
import { defineRelease } from "./release.ts";
import { defineSeal } from "./seal.ts";
import { defineVerify } from "./verify.ts";

export function define(command: Command): void {
  command.addHelpText(
    "after",
    "\nExample:\n  tugd handoff release shop\n  tugd handoff inventory --stack shop --state-json state.json --destination inventory.json",
  );
  defineRelease(
    command.command("release").description("Stop looking after a stack on this node, and leave it running"),
  );
  defineInventory(command.command("inventory").description("List and seal the objects that change hands"));
  definePrepare(command.command("prepare").description("Write the Terraform inputs and commands for each phase"));
  defineVerify(command.command("verify").description("Prove that a Terraform or OpenTofu plan destroys nothing"));
  defineSeal(command.command("seal").description("Bind the proofs of a round trip into one receipt"));
}
