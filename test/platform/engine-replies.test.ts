import { expect, test } from "vitest";
import { toContainer, toVolume } from "../../src/platform/engine/replies.ts";

test.each([
  ["Exited (0) 3 hours ago", 0],
  ["Up Less than a second", 0],
  ["Up 5 seconds", 5],
  ["Up About a minute (healthy)", 60],
  ["Up 59 minutes", 59 * 60],
  ["Up About an hour", 3600],
  ["Up 2 hours", 90 * 60],
])("%s counts as no longer than the container can have run", (Status, seconds) => {
  const listed = { Id: "1", Image: "", ImageID: "", State: "running", Labels: {} } as const;
  expect(toContainer({ ...listed, Names: [], Mounts: [], Status }).upAtLeastMs).toBe(seconds * 1000);
});

test.each([
  ["local", null, "engine", "/volumes/v/_data"],
  ["local", { type: "tmpfs", device: "tmpfs" }, "memory", null],
  ["local", { type: "none", o: "rw,bind", device: "/srv/rows" }, "folder", "/srv/rows"],
  ["local", { type: "nfs", o: "addr=files.example", device: ":/rows" }, "share", null],
  ["plugin", {}, "plugin", null],
])("a volume of the driver %s with the options %j has the store %s, at %s", (Driver, Options, store, path) => {
  expect(toVolume({ Driver, Options, Mountpoint: "/volumes/v/_data" })).toMatchObject({ store, path });
});
