import { expect, test } from "vitest";
import { layoutFor } from "../../../../src/node/stack/data/guards/data.ts";
import { displacements, layoutOf } from "../../../../src/node/stack/data/guards/left-data.ts";
import { describeServices } from "../../../../src/node/stack/prepare/stage/services.ts";
import { emptyJournal } from "../../../../src/node/stack/state/journal.ts";
import { toImage } from "../../../../src/platform/engine/replies.ts";

/** `source:target`, where a source with a slash is a folder. */
function mounts(...specs: string[]) {
  const volumes = specs.map((spec) => spec.split(":"));
  return {
    volumes: volumes.map(([source, target, ro]) => ({
      type: source.startsWith("/") ? "bind" : "volume",
      source,
      target,
      read_only: !!ro,
    })),
  };
}
const layout = (services: object) => layoutOf({ name: "shop", services }, []);
const displaced = (before: object, after: object, undoing = false) =>
  displacements(layout(before).mounts, layout(after), undoing).map(
    ({ service, target, to }) => `${service}:${target} ${to?.source ?? "-"}`,
  );
const db = { db: mounts("rows:/data") };

test.each([
  ["dropped", db, { db: {} }, "db:/data -"],
  ["dropped while another service keeps it", db, { db: {}, backup: mounts("rows:/data") }, "db:/data -"],
  ["replaced", db, { db: mounts("fresh:/data") }, "db:/data fresh"],
  ["partly covered", db, { db: mounts("rows:/data", "fresh:/data/sub") }, "db:/data/sub fresh"],
  ["left to the mount around it", { db: mounts("/a:/", "rows:/data") }, { db: mounts("/a:/") }, "db:/data /a"],
  ["renamed with its service", db, { pg: mounts("fresh:/data") }, "pg:/data fresh"],
])("a mount is displaced when it is %s", (_, before, after, found) => {
  expect(displaced(before, after)).toEqual([found]);
});

test.each([
  ["its service is removed", db, { web: {} }],
  ["its service is scaled to nothing", db, { db: { scale: 0 } }],
  ["its service is renamed", db, { pg: mounts("rows:/data") }],
  ["it becomes read-only", db, { db: mounts("rows:/data:ro") }],
  ["the service has it at another path", db, { db: mounts("rows:/var/data") }],
  ["the service borrows it", db, { db: { volumes_from: ["store"] }, store: mounts("rows:/data") }],
  ["the folder around it is mounted", { db: mounts("/srv/a/b:/data/b") }, { db: mounts("/srv/a:/data") }],
])("a mount is not displaced when %s", (_, before, after) => {
  expect(displaced(before, after)).toEqual([]);
});

test("going back may drop a mount, but not swap it for another", () => {
  expect(displaced(db, { db: {} }, true)).toEqual([]);
  expect(displaced(db, { db: mounts("old:/data") }, true)).toEqual(["db:/data old"]);
});

const anonymous = { service: "db", target: "/data", kind: "anonymous", source: "a".repeat(64) };
const declaring = (path: string) => ({ Os: "linux", Config: { Volumes: { [path]: {} } } });
const opaque = { Os: "", Config: {} };
const byName = { reattached: [anonymous] };

test.each([
  ["Compose finds it in the image", true, declaring("/data"), {}, {}],
  ["the service lists it", true, declaring("/data/"), { volumes: [{ type: "volume", target: "/data" }] }, {}],
  ["tugd attaches it by name", true, declaring("//data/."), {}, byName],
  ["the engine hides it, and tugd can name it", true, opaque, {}, {}],
  ["the engine hides it, and there are replicas", false, opaque, { scale: 2 }, {}],
  ["the image spells it otherwise, for an adopted container", false, declaring("/data/"), {}, {}],
  ["the image spells it otherwise, for replicas", false, declaring("/data/"), { scale: 2 }, byName],
  ["the new image no longer has it", false, declaring("/other"), {}, byName],
])("when %s, an anonymous volume stays: %s", async (_, stays, raw, service, journal) => {
  const image = toImage({ Id: "sha256:1", RepoTags: [], ...raw });
  const model = { name: "shop", services: { db: service } };
  const stack = {
    node: { engine: { image: async () => image } },
    journal: { ...emptyJournal(), mounts: [anonymous], ...journal },
  };
  const services = describeServices(model, [], { db: { ...image, reference: "db" } });
  expect(displacements([anonymous], await layoutFor(stack, { services }, model, []), false).length === 0).toBe(stays);
});
