import { readdirSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { handoffFiles, writeHandoffFolder } from "../../../src/handoff/terraform/prepare.ts";
import { dockerInventory } from "../../../src/handoff/terraform/state.ts";
import { systemDisk } from "../../../src/platform/disk.ts";
import { tempDir } from "../../lab/index.ts";
import { asDocument, inventoryOf, stateOf } from "./fixtures.ts";

const filesFor = (inventory, known?) =>
  handoffFiles({ inventory, inventoryText: "{}", known, folder: "/it's here", program: "tofu", allowUnrelated: false });
const state = asDocument(
  stateOf({
    "docker_container.web": "c",
    "docker_volume.data": "d",
    'module.db["x"].docker_volume.v["data"]': "x",
    'module.db["y"].docker_volume.v["logs"]': "y${",
  }),
);

test("forgets each resource once without destroying it, and imports each instance", () => {
  const files = filesFor(dockerInventory("shop", state));
  expect(JSON.parse(files["removed.tf.json"]).removed).toEqual(
    ["docker_container.web", "docker_volume.data", "module.db.docker_volume.v"].map((from) => ({
      from,
      lifecycle: { destroy: false },
    })),
  );
  expect(JSON.parse(files["import.tf.json"]).import.map(({ id }) => id)).toEqual(["d", "x", "y$${"]);
  expect(JSON.parse(files["import-containers.tf.json"]).import).toEqual([{ to: "docker_container.web", id: "c" }]);
  expect(JSON.parse(files["handoff.tfvars.json"])).toEqual({
    namespace: "shop",
    containers: { web: "c" },
    volumes: { "docker_volume.data": "d", 'module.db["x"].docker_volume.v["data"]': "x", logs: "y${" },
    networks: {},
  });
});

test("gives Kubernetes objects a map per kind, and refuses when the state has more instances", () => {
  const address = 'kubernetes_deployment_v1.workload["web"]';
  const inventory = inventoryOf([{ address, import_id: "shop/web" }]);
  expect(JSON.parse(filesFor(inventory, [address])["handoff.tfvars.json"])).toEqual({
    namespace: "shop",
    deployments: { web: "shop/web" },
    services: {},
    cron_jobs: {},
    horizontal_pod_autoscalers: {},
  });
  expect(() => filesFor(inventory, [address, address.replace("web", "db")])).toThrow(/\["db"\]: not in scope/);
});

test("refuses a resource of which only one module instance is in scope", () => {
  expect(() => filesFor(dockerInventory("shop", state, ['module.db["x"]']))).toThrow(/forgotten whole/);
});

test("writes private files into a new private folder, and never into an old one or through a link", async () => {
  const parent = tempDir();
  const folder = join(parent, "new");
  await writeHandoffFolder(systemDisk, folder, filesFor(dockerInventory("shop", state)));
  expect(statSync(folder).mode & 0o777).toBe(0o700);
  expect(new Set(readdirSync(folder).map((name) => statSync(join(folder, name)).mode & 0o777))).toEqual(
    new Set([0o600]),
  );
  await expect(writeHandoffFolder(systemDisk, folder, {})).rejects.toThrow(/already exists/);
  symlinkSync(join(parent, "nowhere"), join(parent, "link"));
  await expect(writeHandoffFolder(systemDisk, join(parent, "link"), {})).rejects.toThrow(/is a symlink/);
});
