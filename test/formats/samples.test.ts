import { createPrivateKey, createPublicKey, sign } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { DatabaseSync } from "@photostructure/sqlite";
import { extract } from "tar";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { FEATURES } from "../../src/bundle/features.ts";
import { BUNDLE_FORMAT } from "../../src/bundle/manifest.ts";
import { readSigningKey } from "../../src/bundle/signature.ts";
import { inspectBundle, openBundle } from "../../src/bundle/unpack.ts";
import { Redactor } from "../../src/core/redactor.ts";
import { checkDigest, readDocument } from "../../src/handoff/documents.ts";
import { readInventory } from "../../src/handoff/terraform/inventory.ts";
import { sealTransition } from "../../src/handoff/terraform/seal.ts";
import { restoreBackup } from "../../src/hub/backup/restore.ts";
import { takeBackup } from "../../src/hub/backup/take.ts";
import { migrations } from "../../src/hub/store/schema.ts";
import { openStore } from "../../src/hub/store/store.ts";
import { JOURNAL } from "../../src/node/stack/state/journal.ts";
import { STATE_FILES } from "../../src/node/upgrade/formats.ts";
import { matches } from "../../src/node/upgrade/on-trial.ts";
import { systemClock } from "../../src/platform/clock.ts";
import { loadConfig } from "../../src/platform/config.ts";
import { systemDisk as disk } from "../../src/platform/disk.ts";
import { createLog, silentLog } from "../../src/platform/log.ts";
import { peekStored, readStored } from "../../src/platform/stored-file.ts";
import { PROOF_HEADERS, statements } from "../../src/protocol/credentials.ts";
import { decodeJoin, encodeJoin } from "../../src/protocol/join.ts";
import { openTestHub, type TestHub } from "../hub/harness.ts";
import { describeWith, projectDir, tempDir, workersPostgres } from "../lab/index.ts";

/** The files of a node's state folder that each exported `StoredFormat` reads. */
const NODE_FILES: Record<string, RegExp> = {
  AGENT_STATE: /^state\.json$/,
  ENROLMENT: /^enrolment\.json$/,
  CREDENTIALS: /^credentials\.json$/,
  HOST_ID: /^host-id\.json$/,
  UPGRADE: /^upgrade\.json$/,
  PROOF: /^upgrade-proof\.json$/,
  MIRROR: /^reservations\.json$/,
  JOURNAL: /^stacks\/[^/]+\/(state|adopted|mounts|snapshots)\.json$/,
  RESTART_PERMIT: /\/latch\.json$/,
  PAUSE: /\/paused\.json$/,
  COPY: /\/copy\.json$/,
  BACKUP_RECORD: /\/backup\.json$/,
  OWNERS: /\/owners\.json$/,
  SEEDED: /\/seeded\.json$/,
  INSTALLATION: /\/receipts\/installation\..*\.json$/,
  RELEASE: /\/(releases\/[^/]+|current)\/release\.json$/,
  SEEDS: /\/seeds\.json$/,
  SECRETS: /\/secrets\.json$/,
  MODEL: /\/(found|model)\.json$/,
};

const text = (...path: string[]) => readFileSync(join(...path), "utf8");
const json = (...path: string[]) => JSON.parse(text(...path));
const filesIn = (dir: string, pattern: RegExp) =>
  readdirSync(dir, { recursive: true, encoding: "utf8" }).filter((path) => pattern.test(path));

const samplesDir = join(projectDir, "test/fixtures/formats");
const samples = filesIn(samplesDir, /\.tar\.gz$/).map((name) => {
  const dir = tempDir();
  extract({ file: join(samplesDir, name), cwd: dir, sync: true, preserveOwner: false });
  return { name, dir, node: join(dir, "node") };
});

const sourceDir = join(projectDir, "src");
const inSource = (pattern: RegExp) =>
  filesIn(sourceDir, /\.ts$/).flatMap((path) =>
    [...text(sourceDir, path).matchAll(pattern)].map(([, name]) => ({ name, path: join(sourceDir, path) })),
  );
const formats = await Promise.all(
  inSource(/(?:const (\w+)[^=\n]* = )?\{\s*version: \w+,\s*schema\b/g).map(async ({ name, path }) => {
    const format = (await import(path))[name];
    if (format && NODE_FILES[name]) return { name, format };
    throw new Error(`Export the stored format ${name} of ${path}, and add its files to NODE_FILES.`);
  }),
);

/** Receipts and inventories: the JSON files that name their own kind. */
const documentsIn = (dir: string) => filesIn(dir, /\.json$/).filter((path) => json(dir, path).schema_version);

test.each(formats)("$name has an upgrade from each of its earlier versions", ({ format }) => {
  const earlier = Array.from({ length: format.version - 1 }, (_, index) => String(index + 1));
  expect(Object.keys(format.upgrades ?? {})).toEqual(earlier);
});

test("an upgrade's trial watches the files of every format that stays on a node", () => {
  const watched = Object.values(STATE_FILES);
  const others = formats.filter(({ format }) => !watched.includes(format)).map(({ name }) => name);
  // The first is in a backup's repository. The others are the trial's own, and both versions must read them.
  expect(others.sort()).toEqual(["BACKUP_RECORD", "PROOF", "UPGRADE"]);
  for (const { name, format } of formats.filter(({ name }) => !others.includes(name)))
    for (const path of samples.flatMap(({ node }) => filesIn(node, NODE_FILES[name]))) {
      const pattern = Object.keys(STATE_FILES).find((one) => matches(one, path.replace("/current/", "/releases/1/")));
      expect(STATE_FILES[pattern], path).toBe(format);
    }
});

describe("some sample has today's version of", () => {
  test.each(formats)("a node's $name", ({ name, format }) => {
    const versions = samples.flatMap(({ node }) =>
      filesIn(node, NODE_FILES[name]).map((path) => json(node, path).format),
    );
    expect(versions).toContain(format.version);
  });

  test.each(inSource(/"(tugd\.[a-z-]+\.v\d+)"/g))("$name", ({ name }) => {
    expect(samples.flatMap(({ dir }) => documentsIn(dir).map((path) => json(dir, path).schema_version))).toContain(
      name,
    );
  });

  test("a bundle", async () => {
    const bundles = await Promise.all(samples.map(({ dir }) => inspectBundle(disk.stream(join(dir, "bundle.tgz")))));
    expect(new Set(bundles.map(({ manifest }) => manifest.format))).toEqual(new Set(Object.values(BUNDLE_FORMAT)));
  });

  test("a join string", () => {
    const strings = samples.map(({ dir }) => text(dir, "join.txt"));
    const version = (joinString: string) => joinString.split(".")[0];
    expect(strings.map(version)).toContain(version(encodeJoin(decodeJoin(strings[0]))));
  });

  test("the hub's database", () => {
    const done = samples.flatMap(({ dir }) => {
      const database = new DatabaseSync(join(dir, "hub.backup"), { readOnly: true });
      onTestFinished(() => database.close());
      return database.prepare("select name from migrations").all();
    });
    expect(Object.keys(migrations).filter((name) => !done.some((row) => row.name === name))).toEqual([]);
  });
});

// The migrations that made specs and statuses use today's helpers, so a change to those must not alter what they give.
async function expectUpgraded(databaseUrl?: string) {
  const { dir } = samples.find(({ name }) => name === "0.1.0.tar.gz");
  const place = { dataDir: join(tempDir(), "hub"), databaseUrl };
  await restoreBackup(join(dir, "hub.backup"), place, systemClock, silentLog);
  const store = await openStore(databaseUrl ?? join(place.dataDir, "hub.db"), systemClock, silentLog);
  const tables = {};
  try {
    for (const table of ["stacks", "revisions", "node_specs", "node_stacks", "outcomes", "applied_releases"] as const)
      tables[table] = await store.db.selectFrom(table).selectAll().orderBy("stack").execute();
  } finally {
    await store.close();
  }
  const unpacked = (_: string, value: unknown) =>
    typeof value === "string" && /^[[{]/.test(value) ? JSON.parse(value) : value;
  expect(JSON.parse(JSON.stringify(tables), unpacked)).toMatchObject(json(samplesDir, "0.1.0-upgraded.json"));
}

test("a backup of 0.1.0 becomes the same specs and statuses as ever, on SQLite", () => expectUpgraded());

describeWith(["postgres"], "on PostgreSQL", () => {
  test("a backup of 0.1.0 becomes the same specs and statuses as ever", async () => {
    const postgres = await workersPostgres();
    await expectUpgraded(await postgres.createDatabase());
  });
});

describe.each(samples)("the sample $name", ({ dir, node }) => {
  test("opens each stored file of the node, and loses nothing that it holds", async () => {
    const stored = filesIn(node, /\.json$/).filter((path) => json(node, path).format && !path.includes("/bundles/"));
    for (const path of stored) {
      const { format: _, ...content } = json(node, path);
      const reader = formats.find(({ name }) => NODE_FILES[name].test(path));
      expect(reader, `a format for ${path}`).toBeDefined();
      expect(await peekStored(disk, join(node, path), reader?.format), path).toMatchObject(content);
    }
  });

  test("opens each stored file of the node whole after its format is raised", async () => {
    for (const { name, format } of formats) {
      const raised = {
        version: format.version + 1,
        schema: z.object({ moved: format.schema }),
        upgrades: { ...format.upgrades, [format.version]: (older) => ({ moved: older }) },
      };
      for (const path of filesIn(node, NODE_FILES[name]).map((file) => join(node, file))) {
        expect(await readStored(disk, path, raised), path).toEqual({ moved: await peekStored(disk, path, format) });
      }
    }
  });

  test("opens a journal whole when another version has recorded a failure of its own there", async () => {
    const journal = json(node, "stacks/shop/state.json");
    const failure = { code: "FROM_ELSEWHERE", fact: "It broke." };
    const attempt = { at: 0, wait_ms: 0, order: "a", sha: "b", tries: 1, same_code: 1, failure };
    const path = join(tempDir({ "state.json": JSON.stringify({ ...journal, attempt }) }), "state.json");
    expect(await readStored(disk, path, JOURNAL)).toMatchObject({
      current: journal.current,
      attempt: { failure: { code: "FAILURE_UNKNOWN", fact: "FROM_ELSEWHERE: It broke." } },
    });
  });

  test("opens the join string, and the config that it became", async () => {
    const who = { node_id: "web-1", env_id: "prod", hub: { url: "http://127.0.0.1:8770" } };
    expect(decodeJoin(text(dir, "join.txt"))).toMatchObject({ ...who, grant: text(dir, "grant.jwt").trim() });
    expect(await loadConfig(disk, join(dir, "agent.yaml"))).toMatchObject(who);
  });

  test("gives its bundles their old sha, packed or unpacked, and accepts the signature", async () => {
    const { sha } = json(node, "stacks/shop/current/release.json");
    const { x } = createPublicKey(await readSigningKey(disk, join(dir, "signing.key"))).export({ format: "jwk" });
    const signed = { sha, signature: { public_key: expect.stringContaining(String(x)) } };
    expect(await inspectBundle(disk.stream(join(dir, "bundle.tgz")))).toMatchObject({ sha, signature: undefined });
    expect(await inspectBundle(disk.stream(join(dir, "signed-bundle.tgz")))).toMatchObject(signed);
    expect(await openBundle(disk, { sha, dir: join(node, "stacks/shop/bundles", sha) })).toMatchObject(signed);
  });

  test("accepts each receipt's digest, and seals the same transition from them", async () => {
    const read = (path: string) => readDocument(disk, join(dir, path));
    for (const path of documentsIn(dir)) {
      checkDigest(await read(path), path === "inventory.json" ? "inventory_digest" : "receipt_digest");
    }
    const sealed = sealTransition({
      inventory: readInventory(await read("inventory.json")),
      releasePlan: await read("release-plan.receipt.json"),
      rollbackPlan: await read("zero-change-plan.receipt.json"),
      releaseReceipt: await read("release.receipt.json"),
    });
    expect(sealed).toEqual(json(dir, "transition.receipt.json"));
  });

  test("backs the hub up before its first start, in a form that its own version can restore too", async () => {
    const file = await takeBackup({ dataDir: join(dir, "hub") }, tempDir(), { withoutKey: false }, systemClock);
    const [taken, own] = [file, join(dir, "hub.backup")].map((path) => {
      const database = new DatabaseSync(path, { readOnly: true });
      onTestFinished(() => database.close());
      return database.prepare("select name, sql from sqlite_master order by name").all();
    });
    expect(taken).toEqual(own);
    const place = { dataDir: join(tempDir(), "hub") };
    await restoreBackup(file, place, systemClock, silentLog);
    const hub = await startFrom(place.dataDir);
    await hub.ok("POST", "/v1/restore/accept", { allow_offline: true });
    await expectServing(hub);
  });

  test("starts the hub, which serves its node, and holds no bundle unencrypted", async () => {
    const hub = await startFrom(join(dir, "hub"));
    await expectServing(hub);
    const { sha } = json(node, "stacks/shop/current/release.json");
    const { bytes } = await hub.call("GET", `/v1/envs/prod/stacks/shop/bundles/${sha}`);
    for (const name of readdirSync(hub.dataDir))
      expect(readFileSync(join(hub.dataDir, name)).includes(bytes.subarray(20, 60)), name).toBe(false);
  });

  test.each([
    ["hub.backup", undefined],
    ["hub-without-key.backup", join(dir, "hub/master.key")],
  ])("restores %s to a hub that serves its node", async (file, masterKeyFile) => {
    const place = { dataDir: join(tempDir(), "hub"), masterKeyFile };
    const log = createLog({ redactor: new Redactor(), format: "lines", level: "error" });
    await restoreBackup(join(dir, file), place, systemClock, log);
    const hub = await startFrom(place.dataDir, masterKeyFile);
    await hub.ok("POST", "/v1/restore/accept", { allow_offline: true }, { token: text(dir, "hub/admin.token").trim() });
    await expectServing(hub);
  });

  async function startFrom(dataDir: string, masterKeyFile?: string) {
    const hub = await openTestHub({ dataDir, vault: { masterKeyFile } });
    onTestFinished(() => hub.close());
    return hub;
  }

  /** The sample's token has long expired, so the node comes back by its key. */
  async function logInAsNode(hub: TestHub) {
    const key = createPrivateKey(text(node, "node.key"));
    const signed = (statement: string) => sign(null, Buffer.from(statement), key).toString("base64url");
    const holding = (credential: string) => ({
      [PROOF_HEADERS.key]: String(createPublicKey(key).export({ format: "jwk" }).x),
      [PROOF_HEADERS.holds]: signed(statements.holds(credential)),
    });
    const post = (path: string, body: object, headers = {}) => hub.ok("POST", path, body, { token: null, headers });
    const who = { env_id: "prod", node_id: "web-1" };
    const { challenge } = await post("/v1/agent/challenge", who);
    const signature = signed(statements.recovery(who.env_id, who.node_id, challenge));
    const { login_jwt: jwt, mount, role } = await post("/v1/agent/recover", { ...who, challenge, signature });
    const token = (await post(`/v1/auth/${mount}/login`, { jwt, role }, holding(jwt))).auth.client_token;
    return { who, asNode: { token, headers: { ...holding(token), "x-vault-token": token } } };
  }

  async function expectServing(hub: TestHub) {
    const { sha } = json(node, "stacks/shop/current/release.json");
    const { who, asNode } = await logInAsNode(hub);
    const checkin = { ...who, boot_id: "another", agent_version: "0", host: { supports: Object.keys(FEATURES) } };
    const { stacks } = await hub.ok("POST", "/v1/agent/checkin", checkin, asNode);
    expect(JSON.stringify(stacks)).toContain(sha);
    const secret = await hub.ok("GET", "/v1/secret/data/prod/db", undefined, asNode);
    expect(secret.data.data).toEqual({ password: "sample-password" });
    const bundle = await hub.call("GET", `/v1/agent/bundles/${sha}`, undefined, asNode);
    expect(await inspectBundle(Readable.from([bundle.bytes]))).toMatchObject({ sha });
    const { rollouts } = await hub.ok("GET", "/v1/rollouts");
    expect(await hub.ok("GET", `/v1/rollouts/${rollouts[0].id}/audit`)).toMatchObject({ ok: true });
  }
});
