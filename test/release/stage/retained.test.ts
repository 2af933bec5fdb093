import { expect, test, vi } from "vitest";
import { retainedRelease } from "../../../src/release/stage/retained.ts";

vi.mock("../../../src/state/release-record.ts", async (original) => ({
  ...(await original()),
  readRelease: async (_disk, _paths, id) => ({ id, manifest: {}, externals: [] }),
  readReleaseFile: async () => ({}),
}));
vi.mock("../../../src/release/images/pins.ts", () => ({ missingImages: async () => [] }));
vi.mock("../../../src/release/guards/host.ts", () => ({ awaitExternals: async () => undefined }));

const ADOPTED = { release: "1-adopted", sha: "found" };
const PUBLISHED = { release: "2", sha: "published" };

async function answer(current, target) {
  const journal = { current, healthy: [ADOPTED, PUBLISHED], history: [PUBLISHED.sha] };
  const stack = { node: { config: {} }, paths: { releases: "/releases" }, journal };
  return (await retainedRelease(stack, { origin: "hub", ...target }))?.id;
}

test("a refresh of a rollback to what was adopted starts that release, as no bundle could make it anew", async () => {
  expect(await answer(PUBLISHED, { sha: ADOPTED.sha, allowRollback: true })).toBe(ADOPTED.release);
});

test("an order with no leave to go back keeps an adopted release, but never returns to one", async () => {
  expect(await answer(ADOPTED, { sha: ADOPTED.sha, allowRollback: false })).toBe(ADOPTED.release);
  expect(await answer(PUBLISHED, { sha: ADOPTED.sha, allowRollback: false })).toBeUndefined();
});

test("a refresh of a bundle is rendered anew", async () => {
  expect(await answer(PUBLISHED, { sha: PUBLISHED.sha, allowRollback: true })).toBeUndefined();
});
