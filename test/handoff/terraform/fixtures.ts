import { readFileSync } from "node:fs";
import { parseDocument } from "../../../src/handoff/documents.ts";
import { makeInventory } from "../../../src/handoff/terraform/inventory.ts";

export const fixture = (name) => readFileSync(new URL(`../../fixtures/${name}`, import.meta.url), "utf8");
export const realPlan = (name) => JSON.parse(fixture(`terraform/${name}.json`));
export const asDocument = (value, name = "file.json") => parseDocument(JSON.stringify(value), name);

export const inventoryOf = (objects, namespace = "shop") =>
  makeInventory(
    namespace,
    objects.map((object) => ({ render_digest: `sha256:${"0".repeat(64)}`, ...object })),
  );

export const inventoryFor = (plan) =>
  inventoryOf(plan.resource_changes.map(({ address, change }) => ({ address, import_id: change.before.id })));

/** A state as `show -json` gives it, from addresses and ids. */
export function stateOf(ids) {
  const resources = Object.entries(ids).map(([address, id]) => ({
    address,
    mode: address.startsWith("data.") ? "data" : "managed",
    type: /(?:docker|kubernetes|random)_\w+/.exec(address)[0],
    values: { id },
  }));
  const inModule = ({ address }) => address.startsWith("module.");
  const root_module = {
    resources: resources.filter((resource) => !inModule(resource)),
    child_modules: [{ child_modules: [{ resources: resources.filter(inModule) }] }],
  };
  return { format_version: "1.0", values: { root_module } };
}
