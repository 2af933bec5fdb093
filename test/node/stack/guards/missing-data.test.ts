import { expect, test } from "vitest";
import { track } from "../../../../src/node/stack/data/guards/missing-data.ts";

const seen = {
  source: "/mnt/db/rows",
  path: "/mnt/db/rows",
  content: "data",
  identity: "inode:1",
  witness: "t",
  disk: "/mnt/db",
};
const unseen = { source: "shop_rows", content: "unseen", identity: "made:monday" };
const emptied = { content: "empty", witness: undefined, emptiedMs: 2000 };
const quiet = { targets: ["/rows"], runs: [], busySinceMs: undefined, witnessRemains: false, bootId: "2" };
const ended = (endedMs: number | null) => ({ runs: [{ startedMs: 1000, endedMs }] });

test.each([
  ["its disk is not mounted", "unmounted", seen, { content: "gone", identity: "none", disk: "/" }, {}],
  ["a database was set up beneath the mount point", "unmounted", seen, { identity: "inode:2", disk: "/" }, {}],
  ["it was emptied after its container had ended", "emptied", seen, emptied, ended(1500)],
  ["it was emptied, and its container is gone", "emptied", seen, emptied, {}],
  ["a database's files went while it ran", "emptied", { ...seen, witness: "PG_VERSION" }, emptied, ended(null)],
  ["an empty one has its name", "made anew", seen, { ...emptied, identity: "inode:2" }, ended(null)],
  ["tugd cannot look, and it has gone", "gone", unseen, { content: "gone" }, {}],
  ["tugd cannot look, and the engine has made it since", "made anew", unseen, { identity: "made:friday" }, {}],
  ["tugd cannot look, and saw it gone", "made anew", { ...unseen, identity: "none" }, { identity: "project:shop" }, {}],
])("data is missing when %s", (_, absence, last, now, circumstances) => {
  expect(track(last, { ...last, ...now }, { ...quiet, ...circumstances }).absence).toBe(absence);
});

test.each([
  ["it was last seen empty", { ...seen, content: "empty" }, { content: "gone" }, {}],
  ["its running service emptied it", seen, emptied, ended(null)],
  ["its service emptied it before it ended", seen, emptied, ended(2500)],
  ["its service emptied it as tugd stopped it", seen, emptied, { busySinceMs: 1500 }],
  ["its service has emptied it before", { ...seen, scratch: true }, emptied, {}],
  ["it is a cache", seen, emptied, { targets: ["/var/cache/nginx"] }],
  ["the host cleared it as it booted", { ...seen, boot: "1" }, { content: "gone" }, {}],
  ["a copy has taken its place", seen, { identity: "inode:2", ages: { folderMs: 500, oldestMs: 600 } }, ended(null)],
  [
    "a copy came after its container had ended",
    seen,
    { identity: "inode:2", ages: { folderMs: 1600, oldestMs: 1700 } },
    ended(1500),
  ],
  ["it was moved to a disk of its own", { ...seen, disk: "/" }, { identity: "inode:2", disk: "/mnt/db" }, {}],
  ["tugd cannot look, and it is the same volume", unseen, {}, {}],
  ["tugd cannot look, and the engine was upgraded", { ...unseen, identity: "project:shop" }, unseen, {}],
  ["its files are on a share", { ...unseen, content: "remote" }, { content: "gone" }, {}],
])("data is not missing when %s", (_, last, now, circumstances) => {
  expect(track(last, { ...last, ...now }, { ...quiet, ...circumstances }).absence).toBeUndefined();
});
