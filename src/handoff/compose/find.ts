import { Failure } from "../../core/failure.ts";
import { isAnonymousVolume } from "../../node/stack/data/mounts.ts";
import { type Stack, viewStack } from "../../node/stack/stack.ts";
import { listStacks } from "../../node/stack/state/paths.ts";
import type { ContainerSettings } from "../../platform/engine/container-settings.ts";
import type { ContainerDetails } from "../../platform/engine/engine.ts";
import { refuseIfAny } from "../documents.ts";
import { parseAddress, typeOf } from "../terraform/address.ts";
import type { Inventory } from "../terraform/inventory.ts";
import { HASH_LABEL } from "./hashes.ts";

/** A container to take over. */
export interface Found extends ContainerDetails {
  /** Compose did not create it, and so cannot own it. Its `service` is a name that tugd gave it. */
  readonly foreign: boolean;
  readonly settings: ContainerSettings;
}

/** The containers that carry the project's label, and those of the inventory. */
export async function findContainers(stack: Stack, inventory: Inventory | undefined): Promise<Found[]> {
  const { node, name, journal } = stack;
  const labelled = (await node.engine.containers(name)).filter(({ oneOff }) => !oneOff);
  const owners = await foreignOwners(node);
  // Another stack may have adopted them while this one was released.
  const stillOwn = journal.foreign.filter(({ id }) => (owners.get(id) ?? name) === name);
  const named = new Map([
    ...labelled.map(({ id, service }) => [id, service] as const),
    ...stillOwn.map(({ id, service }) => [id, service] as const),
    ...(inventory ? await inventoryContainers(stack, inventory, owners) : []),
  ]);
  const found: Found[] = [];
  for (const [id, wanted] of named) {
    const [container, settings] = await Promise.all([node.engine.inspect(id), node.engine.settings(id)]);
    if (!container || !settings) continue;
    const foreign = container.project !== name || container.service === "" || !(HASH_LABEL in container.labels);
    const taken = [...labelled.filter((other) => other.id !== id), ...found].map(({ service }) => service);
    const service = foreign ? freeName([wanted, container.name, id], taken) : container.service;
    found.push({ ...container, service, foreign, settings });
  }
  if (found.length === 0 && !inventory) throw await noProject(stack);
  refuseIfAny(
    found.filter(losesDataWhenStopped).map((container) => `${container.name}: runs with --rm, on an anonymous volume`),
    "Stopping these containers would delete their data",
    "Move the data to a named volume first.",
  );
  return found;
}

async function inventoryContainers(
  { node, name }: Stack,
  inventory: Inventory,
  owners: ReadonlyMap<string, string>,
): Promise<[string, string][]> {
  const problems = inventory.namespace === name ? [] : [`it was taken for ${inventory.namespace}`];
  const containers: [string, string][] = [];
  for (const { address, import_id: id } of inventory.objects) {
    const type = typeOf(address);
    const container = type === "docker_container" ? await node.engine.inspect(id) : undefined;
    const kind = type === "docker_volume" ? "volume" : type === "docker_network" ? "network" : undefined;
    const owner = container && (container.project || owners.get(container.id));
    if (owner && owner !== name) problems.push(`${address}: part of ${owner}`);
    if (container) containers.push([container.id, parseAddress(address)?.label ?? ""]);
    else if (!kind || !(await node.engine.exists(kind, id))) problems.push(`${address}: this engine does not have it`);
  }
  refuseIfAny(problems, `The inventory does not fit ${name} on this node`, "Check the node, or take it again.");
  return containers;
}

/** By container id: the stack that has adopted it, for those that carry no label to say so. */
async function foreignOwners(node: Stack["node"]): Promise<Map<string, string>> {
  const names = await listStacks(node.disk, node.stateDir);
  const stacks = await Promise.all(names.map((name) => viewStack(node, name)));
  return new Map(
    stacks.flatMap(({ name, journal }) =>
      journal.released ? [] : journal.foreign.map(({ id }) => [id, name] as const),
    ),
  );
}

function freeName(candidates: readonly string[], taken: readonly string[]): string {
  const names = candidates.map((text) => text.replace(/[^\w.-]+/g, "-").replace(/^[-.]+|-+$/g, ""));
  return names.find((name) => name !== "" && !taken.includes(name)) ?? "";
}

function losesDataWhenStopped({ settings, mounts }: Found): boolean {
  const anonymous = mounts.some(({ type, source }) => type === "volume" && isAnonymousVolume(source));
  return anonymous && settings.HostConfig.AutoRemove === true;
}

async function noProject({ node, name }: Stack): Promise<Failure> {
  const projects = [...new Set((await node.engine.containers()).map(({ project }) => project))].sort();
  const known = projects.length > 0 ? `This engine has ${projects.join(", ")}. ` : "";
  return new Failure("STACK_UNKNOWN", `No container belongs to a Compose project named ${name}.`, {
    remedy: `${known}Start the project first, or give --inventory for what Terraform made.`,
  });
}
