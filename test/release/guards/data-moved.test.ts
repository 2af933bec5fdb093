import { expect, test } from "vitest";
import { toImage } from "../../../src/clients/engine-replies.ts";
import { refuseMovedData } from "../../../src/release/guards/data-moved.ts";
import { writableMounts } from "../../../src/release/stage/draft.ts";
import { describeServices } from "../../../src/release/stage/services.ts";
import { emptyJournal } from "../../../src/state/journal.ts";

const ANONYMOUS = "a".repeat(64);
const imageWith = (path: string) => toImage({ Id: "sha256:1", RepoTags: [], Config: { Volumes: { [path]: {} } } });
const named = { volumes: [{ type: "volume", source: "rows", target: "/data" }] };
const reattached = [{ service: "db", target: "/data", kind: "anonymous", source: ANONYMOUS }];

/** Deploys `db` over a container that has data in the volume `source`, at /data. */
function deploy(declared: string, db: object, source: string, journal = {}) {
  const image = imageWith(declared);
  const mounts = [{ type: "volume", source, target: "/data", writable: true }];
  const engine = {
    containers: async () => [{ id: "1", name: "shop-db-1", service: "db", oneOff: false, mounts }],
    image: async () => image,
    volumePath: async () => null,
  };
  const model = { name: "shop", services: { db } };
  return refuseMovedData(
    { name: "shop", node: { engine }, journal: { ...emptyJournal(), ...journal } },
    { model, mounts: writableMounts(model), bundle: { manifest: { data_moved: [] } } },
    { db: { ...image, reference: "db" } },
  );
}

test.each(["/data", "/data/", "//data/."])("a mount at /data takes the place of an image's VOLUME %s", async (path) => {
  const images = { db: { ...imageWith(path), reference: "db" } };
  expect(describeServices({ name: "shop", services: { db: named } }, [], images).db.anonymous).toEqual([]);
  await expect(deploy(path, named, "rows")).resolves.toBeUndefined();
});

test.each([
  ["Compose finds it in the image", "/data", {}, {}],
  ["the service lists it", "/data/", { volumes: [{ type: "volume", target: "/data" }] }, {}],
  ["tugd attaches it by name", "/data/", {}, { reattached }],
])("an anonymous volume stays when %s", async (_, path, db, journal) => {
  await expect(deploy(path, db, ANONYMOUS, journal)).resolves.toBeUndefined();
});

test.each([
  ["an adopted container", {}, {}],
  ["replicas", { scale: 2 }, { reattached }],
])("a volume that Compose would not hand on is refused, for %s", async (_, db, journal) => {
  await expect(deploy("/data/", db, ANONYMOUS, journal)).rejects.toMatchObject({
    code: "DATA_MOVED",
    remedy: expect.stringContaining("List /data under the `volumes` of db"),
  });
});
