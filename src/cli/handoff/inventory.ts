import { join } from "node:path";
import { type Command, Option } from "commander";
import { checkStackName } from "../../core/names.ts";
import { type Document, jsonText, readDocument, readInput, saveDocument } from "../../handoff/documents.ts";
import type { Inventory } from "../../handoff/terraform/inventory.ts";
import { kubernetesInventory, parseManifests, parseScope } from "../../handoff/terraform/kubernetes.ts";
import { dockerInventory, stateAddresses } from "../../handoff/terraform/state.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { type JsonFlag, print, repeatable, runnable, table } from "../command.ts";
import { usage } from "../usage.ts";

interface Flags extends JsonFlag {
  readonly stack?: string;
  readonly stateJson?: string;
  readonly address?: string[];
  readonly scope?: string;
  readonly manifests?: string[];
  readonly destination?: string;
}

export function defineInventory(command: Command): void {
  runnable(
    command,
    "tugd handoff inventory --stack shop --state-json state.json --destination inventory.json",
    "tugd handoff inventory --scope scope.yaml --manifests rendered.yaml --destination inventory.json",
  )
    .addOption(new Option("--stack <name>", "Docker: the stack that takes them").conflicts(["scope", "manifests"]))
    .option("--state-json <file>", "the output of `terraform show -json`")
    .addOption(
      new Option("--address <address>", "Docker: only this instance, resource or module (repeatable)")
        .argParser(repeatable)
        .conflicts("scope"),
    )
    .option("--scope <file>", "Kubernetes: the namespace and components, in YAML or JSON")
    .option("--manifests <path>", "Kubernetes: a file or folder of rendered manifests (repeatable)", repeatable)
    .option("--destination <file>", "write the inventory there instead of printing it")
    .action(async (flags: Flags) => {
      const inventory = await takeInventory(flags);
      if (!flags.destination) return print(flags, inventory, jsonText(inventory).trimEnd());
      await saveDocument(disk, flags.destination, inventory);
      const rows = inventory.objects.map(({ address, import_id }) => [address, import_id]);
      print(flags, inventory, `${table(["ADDRESS", "IMPORT ID"], rows)}\nWrote ${flags.destination}.`);
    });
}

async function takeInventory({ stack, stateJson, address, scope, manifests }: Flags): Promise<Inventory> {
  const state = stateJson ? await readDocument(disk, stateJson) : undefined;
  if (stack && state) return dockerInventory(checkStackName(stack), state, address);
  if (scope && manifests) {
    const rendered = (await Promise.all(manifests.map(readManifests))).flat();
    return kubernetesInventory(
      parseScope(await readInput(disk, scope), scope),
      rendered,
      state && stateAddresses(state),
    );
  }
  throw usage(
    "An inventory needs a scope and its objects.",
    "Give --stack and --state-json, or --scope and --manifests.",
  );
}

async function readManifests(path: string): Promise<Document[]> {
  if ((await disk.stat(join(path, "/")))?.kind !== "folder") return parseManifests(await readInput(disk, path), path);
  const found: Document[] = [];
  for (const name of await disk.list(path)) {
    const entry = join(path, name);
    const wanted = /\.(ya?ml|json)$/i.test(name) || (await disk.stat(entry))?.kind === "folder";
    if (wanted && !name.startsWith(".")) found.push(...(await readManifests(entry)));
  }
  return found;
}
