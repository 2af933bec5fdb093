import assert from "node:assert/strict";
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "@photostructure/sqlite";
import fc from "fast-check";
import { inspectBundle } from "../../../src/bundle/unpack.ts";
import { isFailure } from "../../../src/core/failure.ts";
import { restoreBackup } from "../../../src/hub/backup/restore.ts";
import { systemClock } from "../../../src/platform/clock.ts";
import { silentLog } from "../../../src/platform/log.ts";
import type { Fuzzer } from "../fuzzer.ts";
import { releasedFile } from "./fixtures.ts";
import { furnish, openFuzzedHub } from "./hub-scene.ts";

interface Harm {
  /** A backup of tugd 0.1.0, which has no checksum and is brought up to date; else one of today. */
  readonly released: boolean;
  /** Offsets count round the file's bytes that are not zero, for most of the others are unused. */
  readonly flips?: readonly (readonly [number, number])[];
  readonly cutAt?: number;
  readonly blankPage?: number;
  readonly sql?: string;
}

const PAGE = 4096;
const sound: Record<string, Buffer> = {};

async function backupOfToday(dir: string): Promise<Buffer> {
  const fuzzed = await openFuzzedHub(dir);
  await furnish(fuzzed, dir);
  return (await fuzzed.call("POST", "/v1/backup", {}).finally(() => fuzzed.hub.close())).bytes;
}

function harmed(whole: Buffer, { flips = [], cutAt, blankPage }: Harm): Buffer {
  const bytes = Buffer.from(whole);
  const used = flips.length > 0 ? [...whole.keys()].filter((at) => whole[at] !== 0) : [];
  for (const [at, bits] of flips) bytes[used[at % used.length]] ^= bits;
  if (blankPage !== undefined) bytes.subarray((blankPage * PAGE) % bytes.length).fill(0, 0, PAGE);
  return bytes.subarray(0, cutAt === undefined ? undefined : cutAt % bytes.length);
}

const table = fc.constantFrom("keyring", "restores", "migrations", "bundles", "bundle_chunks", "nodes", "leadership");
const column = fc.constantFrom(
  ...["keyring set content", "keyring set wrapped", "restores set taken_at"],
  ...["bundles set size_bytes", "bundles set sha", "bundles set manifest", "bundles set archive_id"],
  ...["bundle_chunks set data", "bundle_chunks set seq", "bundle_chunks set archive_id"],
);
const value = fc.constantFrom("''", "'x'", "'{}'", "0", "-1", "1e300", "9223372036854775807", "x'00'", "zeroblob(99)");
const sql = fc.oneof(
  table.chain((name) =>
    fc.constantFrom(`drop table ${name}`, `delete from ${name}`, `alter table ${name} add column extra text`),
  ),
  fc.tuple(column, value).map(([where, what]) => `update or ignore ${where} = ${what}`),
  // SQLite takes only whole numbers for this key.
  fc.constantFrom("0", "-1", "9223372036854775807").map((id) => `update or ignore keyring set id = ${id}`),
);
const released = fc.boolean();
const flip = fc.tuple(fc.oneof(fc.nat(60), fc.nat(1e6)), fc.integer({ min: 1, max: 255 }));

export const backups: Fuzzer<Harm> = {
  name: "any backup is refused by name and leaves nothing, or gives a hub that starts and whose bundles are whole",
  codes: [],
  runs: 40,
  inputs: fc.oneof(
    fc.record({ released, flips: fc.array(flip, { minLength: 1, maxLength: 3 }) }),
    fc.record({ released, cutAt: fc.oneof(fc.nat(120), fc.nat(1e6)) }),
    fc.record({ released, blankPage: fc.nat(200) }),
    fc.record({ released, sql }),
  ),
  extremes: {
    "a whole one of 0.1.0": { released: true },
    "an emptied table that a hub needs": { released: true, sql: "delete from leadership" },
    "a whole one of today": { released: false },
    "a table that is a view without end": {
      released: true,
      sql: "drop table restores; create view restores as with recursive r(n) as (select 1 union all select n from r) select max(n) as taken_at from r",
    },
  },
  async check(harm, dir) {
    const [work, kind] = [join(dir, "backups"), String(harm.released)];
    const [file, dataDir] = [join(work, "backup"), join(work, "restored")];
    mkdirSync(work);
    try {
      sound[kind] ??= harm.released ? releasedFile("hub.backup") : await backupOfToday(join(work, "old"));
      const bytes = harmed(sound[kind], harm);
      writeFileSync(file, bytes);
      if (harm.sql) {
        const database = new DatabaseSync(file);
        database.exec(harm.sql);
        database.close();
      }
      const error = await restoreBackup(file, { dataDir }, systemClock, silentLog).then(
        () => undefined,
        (thrown) => thrown,
      );
      if (error) {
        assert(
          Object.keys(harm).length > 1 && isFailure(error, "INPUT_INVALID", "STATE_TOO_NEW", "CONFIG_INVALID"),
          error,
        );
        assert.deepEqual(existsSync(dataDir) ? readdirSync(dataDir) : [], []);
        return;
      }
      if (!harm.released) assert(bytes.subarray(100).equals(sound[kind].subarray(100)), "A changed backup was taken.");
      await serves(dataDir);
    } finally {
      rmSync(work, { recursive: true });
    }
  },
};

async function serves(dataDir: string): Promise<void> {
  const { hub, call } = await openFuzzedHub(dataDir);
  try {
    for (const { env_id, stack, sha } of await hub.db.selectFrom("bundles").selectAll().execute()) {
      const { bytes } = await call("GET", `/v1/envs/${env_id}/stacks/${stack}/bundles/${sha}`);
      assert.equal((await inspectBundle([bytes] as never)).sha, sha);
    }
  } finally {
    await hub.close();
  }
}
