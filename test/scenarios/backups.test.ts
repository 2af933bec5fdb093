import { expect } from "vitest";
import { Failure } from "../../src/core/failure.ts";
import { checkBackups } from "../../src/node/agent/doctor/backup-check.ts";
import { healthcheck, type Story, scenario, script, server } from "../sim/scenario/index.ts";

const ALONE = { enrolled: false };
const PASSWORD = "planted-backup-password";
const SECRETS = { secrets: { KEY: PASSWORD } };
const ROWS = "/var/lib/docker/volumes/shop_rows/_data/rows";

function shop({ version = "1", backup = {}, manifest = {}, db = {} } = {}) {
  const own = { volumes: ["rows:/rows"], healthcheck: healthcheck(true), labels: { mine: "yes" }, ...db };
  return {
    services: { db: server(version, own), web: server(version) },
    top: { volumes: { rows: {} } },
    manifest: {
      settle_s: 1,
      secrets: { KEY: { path: "key" } },
      backup: {
        repository: "s3:https://s3.test/shop",
        password: "${KEY}",
        cron: "0 * * * *",
        verify: "30 * * * *",
        ...backup,
      },
      ...manifest,
    },
  };
}

const runOf = async (node, kind: string) => (await node.status()).runs.find((run) => run.kind === kind);
const rowsIn = ({ entries }) => [...entries].find(([path]) => path.endsWith("/rows"))?.[1].data.toString();
const eventsOf = async (hub) =>
  (await hub.events()).map(({ kind }) => kind).filter((kind) => /^(backup|proof)\./.test(kind));

function expectNothingLeft(node) {
  expect(node.dockerd.of(undefined).filter(({ project }) => project !== "shop")).toEqual([]);
  expect([...node.dockerd.volumes.keys()]).toEqual(["shop_rows"]);
  expect([node.paths().backup, node.paths().fetched].filter((path) => node.files.find(path))).toEqual([]);
  expect(node.dockerd.copying.frozen.size).toBe(0);
}

async function applied({ node }: Story, project = shop()) {
  await node.apply(project, SECRETS);
  node.files.store(ROWS, "monday");
}

/** On the node "a", which has taken one backup. */
async function published(story: Story, project = shop(), fields: object = { nodes: ["a"] }) {
  const { hub, node } = story;
  await hub.setSecret("key", PASSWORD);
  await hub.publish(project, fields);
  await node.tick();
  node.files.store(ROWS, "monday");
  await node.backUp();
}

/** What `tugd backup restore` sends once it has read the latest backup. */
function restore({ hub, storage }: Story, node: string, more = {}) {
  const { id, entries } = storage.snapshots.at(-1);
  const { format, ...record } = JSON.parse(entries.get("backup.json").data.toString());
  return hub.order("restore", { node, id, record, ...more });
}

const fence = ({ hub }: Story, node: string) => hub.call("POST", `/v1/nodes/${node}/fence`, { reason: "burnt" });

scenario(
  "backups and proofs come by the clock, whatever `snapshots.max_bytes` says, and old ones go",
  async (story) => {
    const { node, wait, storage } = story;
    await applied(story, shop({ backup: { keep: { last: 2 } }, manifest: { snapshots: { max_bytes: 1 } } }));
    for (const day of ["tuesday", "wednesday", "thursday"]) {
      node.files.store(ROWS, day);
      for (const _ of [1, 2]) await wait("30m").then(() => node.tick());
    }

    expect(storage.snapshots.map(rowsIn)).toEqual(["wednesday", "thursday"]);
    expect((await runOf(node, "proof")).last).toMatchObject({
      ok: true,
      detail: expect.stringContaining("Healthy on its data: db"),
    });
    expect(story.trace()).not.toMatch(/start tugd-scratch-\w+-web/);
    expect(JSON.stringify([...storage.snapshots[0].entries.values()].map(({ data }) => `${data}`))).not.toContain(
      PASSWORD,
    );
    expectNothingLeft(node);
  },
  ALONE,
);

scenario(
  "data that changes too fast for the usual freeze gets a longer one, and past that there is no backup",
  async (story) => {
    const { node, storage } = story;
    await applied(story);
    node.dockerd.copying.lastPassMs = 5000;
    expect(await node.backUp()).toMatchObject({ facts: { frozen_ms: 5000 } });

    node.dockerd.copying.lastPassMs = 60_000;
    await expect(node.backUp()).rejects.toMatchObject({
      code: "BACKUP_FAILED",
      remedy: expect.stringContaining("max_freeze_s"),
    });
    expect(storage.snapshots).toHaveLength(1);
    expectNothingLeft(node);
  },
  ALONE,
);

scenario(
  "a deploy goes on during a slow backup, and one during the copy has the backup name the new release",
  async (story) => {
    const { node, storage, when, until, wait } = story;
    await applied(story);
    storage.transferMs = 600_000;
    let deploy: Promise<{ sha: string }>;
    when(/copy: measured/, () => {
      deploy = node.apply(shop({ version: "2" }), SECRETS);
    });
    const backup = node.backUp();
    await until(() => story.trace().includes("Storing shop"));
    const { sha } = await deploy;
    await wait("1s");
    expect(await node.apply(shop({ version: "3" }), SECRETS)).toMatchObject({ result: "applied" });
    expect(storage.snapshots).toEqual([]);

    await backup;
    expect(storage.snapshots[0].tags).toContain(`bundle=${sha}`);
  },
  ALONE,
);

scenario(
  "data that has gone missing, or a repository that has, is a failure and not a backup",
  async (story) => {
    const { node, storage, wait } = story;
    await applied(story, shop({ backup: { verify: "off" } }));
    await node.backUp();
    storage.repositories.clear();
    await wait("1h");
    await node.tick();
    expect((await runOf(node, "backup")).last).toMatchObject({
      ok: false,
      detail: expect.stringContaining("no longer there"),
    });

    node.destroy("db");
    node.dockerd.removeVolume("shop_rows");
    await node.tick();
    await expect(node.backUp()).rejects.toMatchObject({ code: "DATA_MISSING" });
    expect(storage.snapshots).toEqual([]);
  },
  ALONE,
);

scenario(
  "a proof fails for a damaged backup, and starts nothing without memory to spare",
  async (story) => {
    const { node, storage } = story;
    await applied(story);
    await node.backUp();

    node.memory = { memory_bytes: 2 ** 30, memory_percent: 90 };
    await expect(node.prove()).rejects.toMatchObject({
      code: "BACKUP_NOT_PROVEN",
      message: expect.stringContaining("of memory"),
    });
    expect(story.trace()).not.toMatch(/restic: read|tugd-scratch/);
    node.memory = undefined;
    storage.snapshots[0].isDamaged = true;
    await expect(node.prove()).rejects.toMatchObject({ code: "BACKUP_NOT_PROVEN" });

    const proof = await runOf(node, "proof");
    expect([proof.last.ok, proof.good_at]).toEqual([false, undefined]);
    expectNothingLeft(node);
  },
  ALONE,
);

scenario(
  "a `down` ends the backup that is under way",
  async (story) => {
    const { node, storage, wait, until } = story;
    await applied(story);
    storage.transferMs = 600_000;
    await wait("1h");
    const ticked = node.tick();
    await until(() => story.trace().includes("Storing shop"));
    await node.remove();
    await ticked;

    expect(storage.snapshots).toEqual([]);
    expect(node.files.json(node.paths().journal).runs).toBeUndefined();
    expectNothingLeft(node);
  },
  ALONE,
);

const CUES = {
  backup: [/restic: open/, /copy: pass/, /copy: frozen/, /copy: thawed/, /restic: store/, /restic: forget/],
  proof: [/restic: read/, /engine: create tugd-scratch/, /engine: start tugd-scratch/, /engine: destroy tugd-scratch/],
  restore: [
    /restic: list/,
    /restic: read/,
    /copy: synced/,
    /engine: stop shop-db/,
    /copy: emptied/,
    /copy: filled/,
    /engine: start shop-db/,
  ],
};

for (const [what, crash] of [
  ["`kill -9`", "kill"],
  ["a power cut", "reboot"],
] as const) {
  scenario(
    `after ${what} at any step of a backup or a proof, the next tick does it and leaves nothing behind`,
    async (story) => {
      const { node, storage, wait, when } = story;
      await applied(story, shop({ backup: { cron: "*/20 * * * *", verify: "off" } }));
      for (const kind of ["backup", "proof"] as const) {
        if (kind === "proof") await node.apply(shop({ backup: { cron: "off", verify: "*/20 * * * *" } }), SECRETS);
        for (const cue of CUES[kind]) {
          const before = (await runOf(node, kind)).good_at;
          node.files.store(ROWS, cue.source);
          await wait("20m");
          when(cue, () => node[crash]());
          expect(await node.tick()).toMatchObject({ result: "killed" });
          await wait("5s");
          await node.tick();

          expect((await runOf(node, kind)).good_at, cue.source).not.toBe(before);
          if (kind === "backup") expect(rowsIn(storage.snapshots.at(-1))).toBe(cue.source);
          expect(node.running()).toEqual({ db: "1", web: "1" });
          expectNothingLeft(node);
        }
      }
    },
    ALONE,
  );

  scenario(
    `after ${what} at any step of a restore, the backup's data runs and what it replaced is kept`,
    async (story) => {
      const { node, when, wait } = story;
      await published(story, shop({ backup: { cron: "off", verify: "off" } }));
      for (const cue of CUES.restore) {
        node.files.store(ROWS, cue.source);
        await restore(story, "a");
        when(cue, () => node[crash]());
        expect(await node.tick()).toMatchObject({ result: "killed" });
        await wait("5s");
        expect(await node.tick(), cue.source).toMatchObject({ result: "applied" });

        expect(node.files.text(ROWS)).toBe("monday");
        expect(node.filesHolding(cue.source).filter((path) => path.includes("/snapshots/"))).toHaveLength(1);
        expectNothingLeft(node);
      }
    },
  );
}

scenario(
  "a failed backup is tried again and told once; one that does not come is overdue",
  async (story) => {
    const { hub, node, storage, wait } = story;
    await published(story, shop({ backup: { verify: "off" } }));
    storage.up = false;
    await wait("1h");
    await node.tick();
    await wait("16m");
    await node.tick();
    storage.up = true;
    await wait("16m");
    await node.tick();
    expect(await eventsOf(hub)).toEqual(["backup.succeeded", "backup.failed", "backup.succeeded"]);

    await wait("95m");
    expect((await eventsOf(hub)).slice(3)).toEqual(["backup.overdue"]);
  },
  { tags: ["slow"] },
);

scenario(
  "a dead node's stack comes back elsewhere with the release and vars that wrote it, and never twice",
  async (story) => {
    const { hub, node, addNode } = story;
    const [b, colour] = [
      await addNode("b"),
      { manifest: { vars: ["COLOUR"] }, db: { environment: { COLOUR: "${COLOUR}" } } },
    ];
    await hub.setVars({ COLOUR: "red" });
    await published(story, shop(colour));
    await hub.setVars({ COLOUR: "blue" });
    await hub.publish(shop({ ...colour, version: "2" }));
    await node.tick();
    node.powerOff();

    await expect(restore(story, "b")).rejects.toMatchObject({
      code: "CONFLICT",
      remedy: expect.stringContaining("node fence a"),
    });
    await hub.call("POST", "/v1/nodes/a/revoke", {});
    await expect(restore(story, "b")).rejects.toMatchObject({ code: "CONFLICT" });
    await fence(story, "a");
    await restore(story, "b");
    expect(await b.tick()).toMatchObject({ result: "applied" });
    expect([b.running(), b.files.text(ROWS), b.container("db").environment.COLOUR]).toEqual([
      { db: "1", web: "1" },
      "monday",
      "red",
    ]);
    await b.tick();
    const { taken_at } = JSON.parse(story.storage.snapshots.at(-1).entries.get("backup.json").data.toString());
    expect((await hub.view("b")).runs).toMatchObject([
      { kind: "backup", good_at: taken_at, next_at: expect.any(Number) },
      { kind: "proof" },
    ]);

    node.powerOn();
    await node.enrol((await hub.call("POST", "nodes", { node_id: "a" })).join);
    await hub.publish(shop({ ...colour, version: "3" }));
    await Promise.all([node.tick(), b.tick()]);
    expect([node.dockerd.of("shop"), node.files.text(ROWS)]).toEqual([[], "monday"]);
    expect(b.running()).toEqual({ db: "3", web: "3" });
  },
);

scenario(
  "a restore outlasts a publish that overtakes it, and is never done again, even if the journal is lost",
  async (story) => {
    const { hub, node, addNode } = story;
    const b = await addNode("b");
    await published(story);
    await fence(story, "a");
    node.powerOff();
    await restore(story, "b");
    await hub.publish(shop({ version: "2" }));
    await b.tick();
    expect([b.running().db, b.files.text(ROWS)]).toEqual(["2", "monday"]);

    b.files.store(ROWS, "tuesday");
    for (const file of b.files.list(b.paths().root).filter((name) => name.endsWith(".json")))
      b.files.remove(`${b.paths().root}/${file}`);
    await b.tick();
    await b.tick();
    expect(b.files.text(ROWS)).toBe("tuesday");
  },
);

scenario("a restore that fails touches nothing, and does not come back with the next publish", async (story) => {
  const { hub, node, storage, wait } = story;
  await published(story, shop({ backup: { cron: "off", verify: "off" } }));
  node.files.store(ROWS, "tuesday");
  const ids = node.ids();
  storage.up = false;
  await restore(story, "a");
  expect(await node.tick()).toMatchObject({ code: "BACKUP_FAILED" });

  storage.up = true;
  await wait("30m");
  await node.tick();
  expect(node.ids()).toEqual(ids);
  await hub.publish(shop({ version: "2" }));
  await node.tick();
  expect([node.running().db, node.files.text(ROWS)]).toEqual(["2", "tuesday"]);
  expectNothingLeft(node);
});

scenario("a placed stack's restore takes over the instance of a fenced node, and of no other", async (story) => {
  const { hub, addNode, until } = story;
  const placement = { address: null };
  const [b, c] = [await addNode("b", { placement }), await addNode("c", { placement })];
  for (const node of [b, c]) node.startDaemon();
  const planNow = async () => (await hub.call("GET", "/envs/prod/deployments")).plan;
  await until(async () => Object.keys((await planNow()).nodes).length === 2);
  await hub.call("PUT", "/envs/prod/deployments", {
    ...(await planNow()),
    deployments: { shop: { instances: [{ node: "b" }] } },
  });
  await hub.setSecret("key", PASSWORD);
  await hub.publish(shop());
  await until(async () => (await hub.view("b")).state === "healthy");
  b.files.store(ROWS, "monday");
  await b.backUp();

  await expect(restore(story, "c")).rejects.toMatchObject({ code: "PLACEMENT_REFUSED" });
  b.powerOff();
  await fence(story, "b");
  await restore(story, "c", { dry_run: true });
  expect((await planNow()).deployments.shop.instances).toMatchObject([{ node: "b" }]);
  await restore(story, "c");
  await until(async () => (await hub.view("c"))?.state === "healthy");

  expect((await planNow()).deployments.shop.instances).toMatchObject([{ node: "c" }]);
  expect([c.files.text(ROWS), c.count("db")]).toEqual(["monday", 1]);
});

scenario(
  "`doctor` names a missing restic, and fails for that only where a stack has backups",
  async (story) => {
    const restic = () =>
      Promise.reject(new Failure("RESTIC_MISSING", "restic is not installed.", { remedy: "Install it." }));
    const check = () => story.node.run((node) => checkBackups({ ...node, restic }));
    expect(await check()).toMatchObject({ status: "skip", detail: expect.stringContaining("restic is not installed") });

    await applied(story);
    expect(await check()).toMatchObject({
      status: "fail",
      detail: expect.stringContaining("of shop"),
      remedy: "Install it.",
    });
    expect(await story.node.run(checkBackups)).toMatchObject({ status: "ok", detail: "restic 0.18.0." });
  },
  ALONE,
);

scenario(
  "a proof that is asked for before the first backup is no failure of the stack's",
  async (story) => {
    await applied(story);

    await expect(story.node.prove()).rejects.toMatchObject({ code: "NOT_FOUND" });
    expect(await runOf(story.node, "proof")).toMatchObject({ last: undefined, failed: undefined });
  },
  ALONE,
);

for (const [item, detail] of [
  ["dbb", "Did you mean `db`?"],
  ["db:/row", "`db` mounts nothing there"],
]) {
  scenario(
    `a mistyped \`data_include\` is refused: ${item}`,
    async ({ node }) => {
      const refused = await node.apply(shop({ manifest: { data_include: [item] } }), SECRETS);

      expect(refused).toMatchObject({ code: "MANIFEST_INVALID", detail: expect.stringContaining(detail) });
    },
    ALONE,
  );
}

scenario("a restore stops a scheduled run, and says so", async (story) => {
  const { node, wait } = story;
  const schedules = { report: { service: "db", cron: "* * * * *", command: "sleep 3000" } };
  await published(story, shop({ manifest: { schedules } }));
  await wait("1m").then(() => node.tick());

  await restore(story, "a");
  await node.tick();

  expect((await runOf(node, "schedule")).last.detail).toContain("It was stopped: its data was being restored.");
});

scenario("a stack is not unhealthy while a restore has it stopped before its jobs", async (story) => {
  const { hub, node, until } = story;
  const project = shop({ manifest: { jobs: ["migrate"] } });
  await published(story, { ...project, services: { ...project.services, migrate: script("exit 0") } });
  const healths = new Set<string>();
  node.startDaemon();
  node.dockerd.copying.lastPassMs = 1900;

  await restore(story, "a");
  await until(async () => {
    healths.add((await node.status()).state);
    return (await hub.view("a")).state === "healthy";
  });

  expect([...healths]).not.toContain("unhealthy");
  expect((await hub.events()).map(({ kind }) => kind)).not.toContain("stack.unhealthy");
});
