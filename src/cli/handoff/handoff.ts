import { resolve } from "node:path";
import type { Command } from "commander";
import { Failure } from "../../core/failure.ts";
import { shellWord } from "../../core/shell.ts";
import { releaseStack } from "../../handoff/compose/release.ts";
import { checkDestination, saveDocument } from "../../handoff/documents.ts";
import { RELEASE_RECEIPT } from "../../handoff/receipts.ts";
import { requireStack } from "../../node/stack/by-hand.ts";
import type { Node } from "../../node/stack/node.ts";
import { ownersOf } from "../../protocol/placement/ownership.ts";
import { commandLog, confirm, print, runnable, stopSignal } from "../command.ts";
import type { StackFlags } from "../node/by-hand.ts";
import { nodeOptions, openNode } from "../node/context.ts";
import { defineInventory, definePrepare, defineSeal, defineVerify } from "./terraform.ts";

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

interface Flags extends StackFlags {
  readonly output?: string;
  readonly moveMounts?: boolean;
  readonly destination?: string;
}

function defineRelease(command: Command): void {
  runnable(nodeOptions(command), "tugd handoff release shop --output /srv/shop-by-hand")
    .argument("<stack>", "the stack's name")
    .option("--output <folder>", "where to write the Compose file (default: released/ in the stack's folder)")
    .option("--move-mounts", "also move what it mounts from tugd's state folder to --output")
    .option("--destination <file>", "write the release receipt there too")
    .option("--yes", "do not ask first")
    .action(release);
}

async function release(name: string, flags: Flags): Promise<void> {
  const { moveMounts = false } = flags;
  if (moveMounts && !flags.output) throw new Failure("USAGE", "--move-mounts needs --output.");
  const { node } = await openNode(flags, commandLog());
  await requireStack(node, name);
  if (flags.destination) await checkDestination(node.disk, flags.destination, RELEASE_RECEIPT);
  await confirm(flags, `Stop looking after ${name}? Its containers keep running.`);
  const folder = flags.output && resolve(flags.output);
  const signal = stopSignal();
  const receipt = await releaseStack(node, name, {
    folder,
    moveMounts,
    signal,
    isPlaced: () => isPlaced(node, name, signal),
  });
  if (flags.destination) await saveDocument(node.disk, flags.destination, receipt);
  const lines = receipt.compose_file
    ? [
        `${name} is released, and its containers are as they were. To run it by hand:`,
        `  docker compose -f ${shellWord(receipt.compose_file)} up -d`,
        ...(moveMounts ? ["Until that has run, the containers still need tugd's state folder to restart."] : []),
        `\`tugd adopt ${name}\` takes it over again.`,
      ]
    : [`${name} is released. tugd ran no container of it, so there is no Compose file.`];
  print(flags, receipt, lines.join("\n"));
}

/** From the authority's own plan: what the node remembers may be out of date in either direction. */
async function isPlaced(node: Node, name: string, signal: AbortSignal): Promise<boolean> {
  if (!node.config.placement) return false;
  const [{ enforcerOf }, { undiciHttp }] = await Promise.all([
    import("../../node/gates/placement/enforcer.ts"),
    import("../../platform/http/undici.ts"),
  ]);
  const listing = await enforcerOf(node, undiciHttp())?.authority.list(signal);
  return listing !== undefined && ownersOf(listing.plan, name) !== undefined;
}
