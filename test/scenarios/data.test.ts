import { expect } from "vitest";
import { acceptLossOf, lossOf } from "../../src/node/stack/by-hand.ts";
import { volumePath } from "../sim/host/dockerd.ts";
import { scenario, script, server } from "../sim/scenario/index.ts";
import type { StoryNode } from "../sim/scenario/story-node.ts";

const TARGET = "/var/lib/db";
const NAMED = `rows:${TARGET}`;

const shop = (version = "1", volumes = [NAMED], { services = {}, ...rest } = {} as Record<string, object>) => ({
  services: { db: server(version, { volumes }), ...services },
  top: { volumes: { rows: {}, fresh: {} } },
  ...rest,
});

/** Where the service's files at this path are on the host. */
function place(node: StoryNode, target = TARGET, service = "db") {
  const { type, source } = node.container(service).mounts.find((mount) => mount.target === target);
  return type === "bind" ? source : volumePath(source);
}

/** `docker compose down -v`. */
function downWithVolumes({ dockerd }: StoryNode) {
  for (const box of dockerd.of("shop")) dockerd.remove(box);
  for (const name of [...dockerd.volumes.keys()]) dockerd.removeVolume(name);
}

const acceptHere = (node: StoryNode) =>
  node.run(async (host, signal) => acceptLossOf(host, "shop", (await lossOf(host, "shop")).id, signal));

/** The stack runs, has written a file, and has had a tick since. Gives the folder of that file. */
async function withData({ hub, node }, project = shop(), name = "table") {
  await hub.publish(project);
  await node.tick();
  const folder = place(node);
  node.files.store(`${folder}/${name}`, "rows");
  expect(await node.tick()).toMatchObject({ result: "applied" });
  return folder;
}

for (const [kind, mount] of [
  ["named", NAMED],
  ["anonymous", TARGET],
]) {
  scenario(
    `a service whose ${kind} volume has vanished is not repaired, until the loss is accepted once`,
    async (story) => {
      const { node, hub } = story;
      await withData(story, shop("1", [mount], { services: { web: server() } }));
      downWithVolumes(node);

      const refused = await node.tick();
      expect(refused).toMatchObject({ result: "failed", code: "DATA_MISSING", exitCode: 1 });
      expect(refused.detail).toMatch(/db had data at \/var\/lib\/db, in the .*volume \w+, which is gone/);
      expect(refused.detail).toContain("`tugd accept-loss shop --env prod --node a`");
      expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });
      expect(node.running()).toEqual({ web: "1" });
      expect([(await node.status()).state, (await hub.view()).code]).toEqual(["failed", "DATA_MISSING"]);

      const loss = await hub.call("GET", "stacks/shop/losses/a");
      await expect(hub.call("POST", "stacks/shop/losses/a", { id: "another" })).rejects.toMatchObject({ status: 409 });
      await hub.call("POST", "stacks/shop/losses/a", { id: loss.id });
      expect(await node.tick()).toMatchObject({ result: "applied" });
      expect(node.running()).toEqual({ db: "1", web: "1" });

      node.files.store(`${place(node)}/table`, "new rows");
      await node.tick();
      downWithVolumes(node);
      await node.tick();
      expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });
    },
  );
}

scenario("a deploy, a rollback and a resume are refused too, and go on once the data is back", async (story) => {
  const { node, hub, wait } = story;
  await withData(story);
  await hub.publish(shop("2"));
  await node.tick();
  await node.pause({ stop: true });
  node.dockerd.removeVolume("shop_rows");
  expect(await node.resume()).toMatchObject({ code: "DATA_MISSING" });
  await hub.order("rollback");
  expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });
  await hub.publish(shop("3"));
  expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });

  node.dockerd.makeVolume("shop_rows", "shop");
  expect((await node.tick()).detail).toContain("has been made anew without it");
  expect(node.running()).toEqual({});
  node.files.store(`${volumePath("shop_rows")}/table`, "from the backup");
  await wait("10m");
  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect(node.running()).toEqual({ db: "3" });
});

scenario("data that was written just before `pause --stop`, or during a pause, counts", async ({ hub, node }) => {
  await hub.publish(shop());
  await node.tick();
  node.files.store(`${place(node)}/table`, "rows");
  await node.pause({ stop: true });
  downWithVolumes(node);
  expect(await node.resume()).toMatchObject({ code: "DATA_MISSING" });
  expect(await acceptHere(node)).toMatchObject({ result: "applied" });

  await node.pause();
  node.files.store(`${place(node)}/table`, "rows");
  expect(await node.tick()).toMatchObject({ result: "paused" });
  downWithVolumes(node);
  expect(await node.resume()).toMatchObject({ code: "DATA_MISSING" });
});

scenario("an accepted loss has the jobs run again that had set the data up", async (story) => {
  const services = { migrate: script("exit 0", { volumes: [NAMED] }), mail: script("exit 0") };
  await withData(story, shop("1", [NAMED], { services, manifest: { jobs: ["migrate", "mail"] } }));
  const { node } = story;
  downWithVolumes(node);
  expect(await acceptHere(node)).toMatchObject({ result: "applied" });
  expect([node.count("migrate"), node.count("mail"), node.running()]).toEqual([2, 1, { db: "1" }]);
  expect(story.trace()).not.toContain("interrupted");
});

scenario("a folder that was emptied while its service was down is missing its data", async (story) => {
  const { node, wait } = story;
  const folder = await withData(story, shop("1", [`./db:${TARGET}`]));
  node.reboot();
  await wait("5s");
  node.files.remove(`${folder}/table`);
  expect((await node.tick()).detail).toContain(`in ${folder}, which has been emptied`);
  node.files.remove(folder);
  expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });
  expect(node.running()).toEqual({});
});

scenario("a database that the engine has restarted on a new folder is not called healthy", async (story) => {
  const { node, wait } = story;
  const folder = await withData(story, shop("1", [`./db:${TARGET}`]));
  node.stop("db");
  node.files.remove(folder);
  await wait("5s");
  node.files.makeFolders(folder, 0o755);
  node.dockerd.start(node.container("db"));
  await wait("1s");
  node.files.store(`${folder}/table`, "no rows");
  await wait("1m");
  expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });
  node.crash("db");
  expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });
  expect(await acceptHere(node)).toMatchObject({ result: "applied" });
});

scenario("a folder that was away for a while is all that its service needs again", async (story) => {
  const { node } = story;
  const folder = await withData(story, shop("1", [`./db:${TARGET}`]));
  node.crash("db");
  node.files.rename(folder, `${folder}.away`);
  expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });
  node.files.rename(`${folder}.away`, folder);
  expect(await node.tick()).toMatchObject({ result: "applied" });
});

scenario("a backup that is put back and started by hand is no loss", async (story) => {
  const { node, wait } = story;
  const folder = await withData(story, shop("1", [`./db:${TARGET}`]));
  node.stop("db");
  node.files.remove(folder);
  node.files.store(`${folder}/table`, "rows");
  await wait("1s");
  node.dockerd.start(node.container("db"));
  await wait("1m");
  expect(await node.tick()).toMatchObject({ result: "applied" });
});

scenario("a path that was last seen empty, or that its service empties itself, holds nothing back", async (story) => {
  const { node, hub, wait } = story;
  await hub.publish(shop());
  await node.tick();
  downWithVolumes(node);
  expect(await node.tick()).toMatchObject({ result: "applied" });

  const file = `${place(node)}/upload`;
  for (const end of [() => node.crash("db"), () => node.destroy("db"), () => node.reboot()]) {
    node.files.store(file, "on its way");
    await node.tick();
    node.files.remove(file);
    node.files.sync("/");
    await wait("1s");
    end();
    expect(await node.tick()).toMatchObject({ result: "applied" });
  }
});

scenario("a database's own files are never scratch", async (story) => {
  const { node, wait } = story;
  node.files.remove(`${await withData(story, shop(), "PG_VERSION")}/PG_VERSION`);
  await wait("1m");
  node.crash("db");
  expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });
});

scenario(
  "a purge and a service that was removed on purpose leave nothing to miss",
  async (story) => {
    const { node, hub } = story;
    await withData(story);
    await hub.order("down", { purge_volumes: true });
    await node.tick();
    await withData(story, shop("2"));
    await hub.publish({ services: { web: server() } });
    expect(await node.tick()).toMatchObject({ result: "applied" });
    node.dockerd.removeVolume("shop_rows");
    await hub.publish(shop("3"));
    expect(await node.tick()).toMatchObject({ result: "applied" });
  },
  { production: false },
);

scenario("a release that drops a mount with data is refused, until that is accepted once", async (story) => {
  const { node, hub } = story;
  const folder = await withData(story);
  await hub.publish(shop("2", []));
  const refused = await node.tick();
  expect(refused).toMatchObject({ code: "DATA_MOVED" });
  expect(refused.detail).toContain("db has data at /var/lib/db, in the volume shop_rows; this release mounts nothing");
  await node.tick();
  await node.tick();
  expect(node.running()).toEqual({ db: "1" });

  await hub.call("POST", "stacks/shop/losses/a", await hub.call("GET", "stacks/shop/losses/a"));
  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect([node.running(), node.files.text(`${folder}/table`)]).toEqual([{ db: "2" }, "rows"]);

  await withData(story, shop("3"));
  await hub.publish(shop("4", []));
  await node.tick();
  expect(await node.tick()).toMatchObject({ code: "DATA_MOVED" });
  await hub.publish(shop("5", [], { manifest: { data_moved: [`db:${TARGET}`] } }));
  expect(await node.tick()).toMatchObject({ result: "applied" });
});

scenario("going back leaves out the mounts that the undone release had added", async ({ hub, node, when }) => {
  await hub.publish(shop("1", []));
  await node.tick();
  await hub.publish({ ...shop(), services: { db: script("sleep 1; exit 1", { volumes: [NAMED] }) } });
  when(/engine: start shop-db/, () => node.files.store(`${volumePath("shop_rows")}/table`, "rows"));
  expect((await node.tick()).detail).toContain("was restored");
  expect(node.running()).toEqual({ db: "1" });

  await withData({ hub, node }, shop("2"));
  await hub.order("rollback");
  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect(node.running()).toEqual({ db: "1" });
});

scenario("a rollback to a volume that has gone since is refused", async (story) => {
  const { node, hub } = story;
  await withData(story);
  node.dockerd.makeVolume("shop_fresh", "shop");
  node.files.store(`${volumePath("shop_fresh")}/table`, "copied");
  await hub.publish(shop("2", [`fresh:${TARGET}`]));
  expect(await node.tick()).toMatchObject({ result: "applied" });
  node.dockerd.removeVolume("shop_rows");
  await hub.order("rollback");
  expect(await node.tick()).toMatchObject({ code: "DATA_MOVED" });
  expect(node.running()).toEqual({ db: "2" });
});

scenario("an anonymous volume outlives a journal that is damaged while the stack is stopped", async (story) => {
  const { node } = story;
  const folder = await withData(story, shop("1", [TARGET]));
  await story.hub.publish(shop("2", [TARGET]));
  await node.tick();
  await node.pause({ stop: true });
  node.files.store(node.paths().journal, "{");
  await node.tick();
  expect(await node.resume()).toMatchObject({ result: "applied" });
  expect(place(node)).toBe(folder);
});

scenario("a journal from before tugd noted what volumes hold still guards those that vanish", async (story) => {
  const { node } = story;
  await withData(story);
  await node.pause({ stop: true });
  const { sightings, edited, losses, ...older } = node.files.json(node.paths().journal);
  node.files.store(node.paths().journal, JSON.stringify(older));
  downWithVolumes(node);
  expect(await node.resume()).toMatchObject({ code: "DATA_MISSING" });
  node.dockerd.makeVolume("shop_rows", "shop");
  expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });
});

for (const mount of [NAMED, TARGET, `./db:${TARGET}`]) {
  scenario(`a host that replaces one with data in ${mount} starts empty only once that is accepted`, async (story) => {
    const { hub, addNode, wait } = story;
    await withData(story, shop("1", [mount]));
    const successor = await addNode("a");
    const refused = await successor.tick();
    expect(refused).toMatchObject({ code: "DATA_MISSING", detail: expect.stringContaining("host or state folder") });
    await hub.publish(shop("2", [mount]));
    await successor.tick();
    await wait("10m");
    expect(await successor.tick()).toMatchObject({ code: "DATA_MISSING" });
    expect(successor.running()).toEqual({});

    await hub.call("POST", "stacks/shop/losses/a", await hub.call("GET", "stacks/shop/losses/a"));
    expect(await successor.tick()).toMatchObject({ result: "applied" });
    expect(successor.running()).toEqual({ db: "2" });
  });
}

scenario("a host that replaces another goes on by itself once the data is put back", async (story) => {
  await withData(story);
  const successor = await story.addNode("a");
  expect(await successor.tick()).toMatchObject({ code: "DATA_MISSING" });
  successor.dockerd.makeVolume("shop_rows", "shop");
  successor.files.store(`${volumePath("shop_rows")}/table`, "from the backup");
  await story.wait("10m");
  expect(await successor.tick()).toMatchObject({ result: "applied" });
});

scenario("a host that replaces one with no data starts at once", async ({ hub, node, addNode }) => {
  await hub.publish(shop());
  await node.tick();
  await node.tick();
  expect(await (await addNode("a")).tick()).toMatchObject({ result: "applied" });
});

scenario("an idle tick writes nothing to the journal, however the data changes", async (story) => {
  const { node, wait } = story;
  const folder = await withData(story);
  await wait("1m");
  const journal = node.files.find(node.paths().journal);
  node.files.store(`${folder}/other`, "rows");
  node.files.remove(`${folder}/table`);
  await node.tick();
  expect(node.files.find(node.paths().journal)).toBe(journal);
});

const seeded = (text: string, manifest = {}, db = server()) => ({
  services: { db: { ...db, volumes: [`./data:${TARGET}`] } },
  files: { "data/app.db": text },
  manifest,
});

scenario("a bundle's file replaces one that a container changed only if it is listed", async ({ node }) => {
  await node.apply(seeded("dev 1"));
  const live = `${place(node)}/app.db`;
  node.files.store(live, "orders");
  expect(await node.apply(seeded("dev 1", {}, server("2")))).toMatchObject({ result: "applied" });

  const refused = await node.apply(seeded("dev 2"));
  expect(refused).toMatchObject({ code: "DATA_CONFLICT", detail: expect.stringContaining("replace: [./data/app.db]") });
  expect([node.files.text(live), node.running()]).toEqual(["orders", { db: "2" }]);

  expect(await node.apply(seeded("dev 2", { replace: ["./data"] }))).toMatchObject({ result: "applied" });
  const kept = [...node.files.walk(node.paths().kept)].map(([, { data }]) => String(data));
  expect([node.files.text(live), kept]).toEqual(["dev 2", ["orders"]]);
});

scenario("files that were packed stay on the node when their folder is listed under `data`", async ({ node }) => {
  await node.apply(seeded("dev 1"));
  expect(await node.apply(seeded("dev 1", { data: ["./data"] }))).toMatchObject({ result: "applied" });
  expect(node.files.text(`${place(node)}/app.db`)).toBe("dev 1");
});

scenario("a database whose new rows are all in its log counts as changed", async ({ hub, node }) => {
  await hub.publish(seeded("dev 1"));
  await node.tick();
  const live = `${place(node)}/app.db`;
  node.files.store(`${live}-wal`, "orders");
  await hub.publish(seeded("dev 2"));
  expect(await node.tick()).toMatchObject({ code: "DATA_CONFLICT" });
  expect(node.files.json(node.paths().journal).edited).toEqual(["data/app.db"]);

  await hub.publish(seeded("dev 2", { replace: ["./data/app.db"] }));
  expect(await node.tick()).toMatchObject({ result: "applied" });
  const kept = [...node.files.walk(node.paths().kept)].map(([, { data }]) => String(data));
  expect([node.files.text(live), node.files.text(`${live}-wal`)]).toEqual(["dev 2", undefined]);
  expect(kept.sort()).toEqual(["dev 1", "orders"]);

  node.files.store(`${live}-wal`, "more orders");
  await hub.order("rollback");
  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect([node.files.text(live), node.files.text(`${live}-wal`)]).toEqual(["dev 2", "more orders"]);
});

scenario("a database with rows in its log stays when the bundle drops it", async ({ node }) => {
  await node.apply(seeded("dev 1"));
  node.files.store(`${place(node)}/app.db-wal`, "orders");
  expect(await node.apply({ ...seeded(""), files: { "data/.gitkeep": "" } })).toMatchObject({ result: "applied" });
  expect(node.files.text(`${place(node)}/app.db`)).toBe("dev 1");
});

scenario("an adopted database is spared even if only its log was written lately", async ({ node, wait }) => {
  const live = "/srv/shop/data/app.db";
  node.files.store(live, "old orders");
  await node.apply({ services: { web: server() } });
  const adopted_since = await node.run(async ({ clock }) => clock.now());
  const adopted = { adopted_data: { data: "/srv/shop/data" }, adopted_since };
  node.files.store(node.paths().journal, JSON.stringify({ ...node.files.json(node.paths().journal), ...adopted }));
  await wait("1m");
  node.files.store(`${live}-wal`, "new orders");
  expect(await node.apply(seeded("dev 1"))).toMatchObject({ result: "applied" });
  expect(place(node)).toBe("/srv/shop/data");
  expect([node.files.text(live), node.files.text(`${live}-wal`)]).toEqual(["old orders", "new orders"]);
});

scenario("a developer's log is not put beside the live database", async ({ node }) => {
  await node.apply(seeded("dev 1"));
  node.files.store(`${place(node)}/app.db`, "orders");
  const files = { "data/app.db": "dev 1", "data/app.db-wal": "test rows" };
  expect(await node.apply({ ...seeded(""), files })).toMatchObject({ code: "DATA_CONFLICT" });
  expect(await node.apply({ ...seeded("", { replace: ["./data"] }), files })).toMatchObject({ result: "applied" });
  expect(node.files.text(`${place(node)}/app.db-wal`)).toBeUndefined();
});

scenario("rollbacks and repairs keep the live file", async ({ hub, node, when }) => {
  const listed = { replace: ["./data/app.db"] };
  await hub.publish(seeded("one", listed));
  await node.tick();
  const live = `${place(node)}/app.db`;
  await hub.publish(seeded("two", listed, script("sleep 1; exit 1")));
  when(/engine: start shop-db/, () => node.files.store(live, "written by two"));
  expect((await node.tick()).detail).toContain("was restored");
  expect(node.files.text(live)).toBe("written by two");

  await hub.publish(seeded("three", listed));
  await node.tick();
  node.files.store(live, "written by three");
  await hub.order("rollback");
  expect(await node.tick()).toMatchObject({ result: "applied" });
  node.destroy("db");
  await node.tick();
  expect(node.files.text(live)).toBe("written by three");
});

scenario("a deploy that fails after its job says that the job was not undone, with its output", async ({ node }) => {
  const project = (version: string, app: object) => ({
    services: { app, migrate: script(`echo schema ${version}; exit 0`) },
    manifest: { jobs: ["migrate"] },
  });
  await node.apply(project("1", server()));
  const failed = await node.apply(project("2", script("echo no such column; exit 1")));
  expect(failed.detail).toMatch(/The job migrate ran and was not undone.*was restored/);
  expect(failed.containerLogs).toMatch(/migrate-1 ---\nschema 2\n.*app-1 ---\nno such column/s);
});

scenario("data that was seen during an interrupted first deploy is missed when that deploy goes on", async (story) => {
  const { hub, node, when } = story;
  await hub.publish(shop());
  when(/engine: start shop-db/, () => node.kill());
  await node.tick();
  node.files.store(`${place(node)}/table`, "rows");
  node.crash("db");
  when(/engine: start shop-db/, () => node.kill());
  await node.tick();
  downWithVolumes(node);

  expect(await node.tick()).toMatchObject({ code: "DATA_MISSING" });
  expect(node.running()).toEqual({});
});
