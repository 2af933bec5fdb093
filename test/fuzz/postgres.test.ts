import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { openStore } from "../../src/hub/store/store.ts";
import { systemClock } from "../../src/platform/clock.ts";
import { silentLog } from "../../src/platform/log.ts";
import { describeWith, startPostgres, tempDir } from "../lab/index.ts";
import { openFuzzedHub } from "./fuzzers/hub-scene.ts";
import { someRequests, survives } from "./fuzzers/requests.ts";

const numRuns = Math.ceil(2 * Number(process.env.TUGD_FUZZ_FACTOR || 1));

// It refuses texts and numbers that SQLite takes.
describeWith(["postgres"], "a hub on PostgreSQL", () => {
  test("takes any body on an agent's route or refuses it by name", { timeout: 60_000 * numRuns }, async () => {
    const postgres = await startPostgres();
    onTestFinished(postgres.stop);
    const migrated = await postgres.createDatabase();
    await (await openStore(migrated, systemClock, silentLog)).close();
    const many = fc.array(someRequests, { minLength: 4, maxLength: 4 }).map((batches) => batches.flat());
    const property = fc.asyncProperty(many, async (requests) => {
      const dir = tempDir();
      const fuzzed = await openFuzzedHub(dir, await postgres.createDatabase(migrated));
      await survives(fuzzed, dir, requests).finally(() => fuzzed.hub.close());
    });
    await expect(fc.assert(property, { numRuns, endOnFailure: true })).resolves.toBeUndefined();
  });
});
