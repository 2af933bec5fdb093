import { expect, test } from "vitest";
import { normaliseModel } from "../../../../src/node/stack/prepare/render/normalise.ts";

test("a mount's target is spelt as the engine reports it, which Compose 2.26 leaves undone in the long syntax", async () => {
  const volumes = [
    { type: "bind", source: "/srv/rows", target: "/rows/" },
    { type: "volume", target: "/var//cache/" },
    { type: "tmpfs", target: "/" },
  ];
  const project = { baseDir: "/project", inner: () => undefined };
  const { services } = await normaliseModel(project, [], { name: "shop", services: { db: { volumes } } });
  expect(services.db.volumes.map(({ target }) => target)).toEqual(["/rows", "/var/cache", "/"]);
});
