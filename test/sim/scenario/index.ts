// What a file in test/scenarios imports. The story itself runs in a build of the simulator, made once for each worker.
import { mkdtempSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "vitest";
import { bundle } from "../campaign.mjs";
import type { Setting, Story, tell } from "./story.ts";

export { healthcheck, type Project, script, server } from "./project.ts";
export type { Story };

async function load(): Promise<{ tell: typeof tell }> {
  const dir = mkdtempSync(join(tmpdir(), "tugd-scenarios-"));
  try {
    await bundle("test/sim/scenario/story.ts", join(dir, "story.cjs"));
    return createRequire(import.meta.url)(join(dir, "story.cjs"));
  } finally {
    rmSync(dir, { recursive: true });
  }
}

const simulator = await load();

/** A test with a real hub and real agents, on simulated machines and in simulated time. It may await only the story. */
export function scenario(
  name: string,
  story: (story: Story) => Promise<void>,
  { tags = [], ...setting }: Setting & { tags?: string[] } = {},
): void {
  test(name, { tags }, () => simulator.tell(story, setting));
}
