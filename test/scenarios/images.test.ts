import { expect } from "vitest";
import { type Story, scenario, script, server } from "../sim/scenario/index.ts";

const APP = "registry.test/app:latest";
const DB = "registry.test/db:16";
const withData = { volumes: ["data:/data"] };
const shop = (services = {}, manifest = {}) => ({
  services: {
    web: server("${V}", { image: APP }),
    db: server("1", { image: DB, ...withData }),
    ...services,
  },
  top: { volumes: { data: {} } },
  manifest: { vars: ["V"], ...manifest },
});
const imageOf = (node: Story["node"], service: string) => node.container(service).imageId;

async function published({ hub, node }: Story, project = shop(), fields = {}) {
  await hub.publish(project, fields);
  const outcome = await node.tick();
  expect(outcome).toMatchObject({ result: "applied" });
  return outcome;
}

async function begun(story: Story, project = shop()) {
  await story.hub.setVars({ V: "1" });
  await published(story, project);
  return { app: story.registry.current(APP).id, db: story.registry.current(DB).id };
}

/** `docker system prune -af`, as Engine 20.10 does it: of an image in use, only the last name stays. */
function prune({ dockerd }: Story["node"]) {
  for (const box of dockerd.of(undefined)) if (box.state !== "running") dockerd.remove(box);
  for (const [id, names] of [...dockerd.images]) {
    if (dockerd.of(undefined).some(({ imageId }) => imageId === id))
      dockerd.images.set(id, new Set([...names].sort().slice(-1)));
    else dockerd.images.delete(id);
  }
}

scenario("a publish of the same bundle takes a moved tag, and keeps the database's until --pull", async (story) => {
  const { hub, node, registry } = story;
  const old = await begun(story);
  const database = node.ids().db;
  const [app, db] = [registry.push(APP), registry.push(DB)];
  await published(story);
  expect([imageOf(node, "web"), node.ids().db, node.dockerd.imageId(DB)]).toEqual([app, database, old.db]);
  await node.tick();
  const note = `A newer ${DB} exists. db has data, and keeps its image; --pull takes the newer one.`;
  expect(await hub.view()).toMatchObject({ state: "healthy", detail: note });
  expect((await hub.events()).filter(({ detail }) => detail.includes(note))).toHaveLength(1);

  await published(story, shop(), { pull: true });
  expect([imageOf(node, "db"), (await hub.view()).detail]).toEqual([db, ""]);
});

scenario("var changes, refreshes, rotations and repairs ask no registry, even under `always`", async (story) => {
  const { hub, node, registry, wait } = story;
  await hub.setSecret("shop", "the-first-value");
  const eager = server("${V}", { image: APP, pull_policy: "always", environment: { PASS: "${PASS}" } });
  const old = await begun(story, shop({ web: eager }, { secrets: { PASS: { path: "shop" } } }));
  // Someone pulls on the node, too.
  node.dockerd.tag(registry.push(APP), APP);
  registry.asked.length = 0;
  const changes = [
    () => hub.setVars({ V: "2" }),
    () => hub.order("refresh"),
    () => hub.setSecret("shop", "the-second-value").then(() => wait("1h")),
    () => node.destroy("web"),
  ];
  for (const change of changes) {
    await change();
    expect(await node.tick()).toMatchObject({ result: "applied", work: {} });
    expect(imageOf(node, "web")).toBe(old.app);
  }
  expect([registry.asked, node.container("web").environment.PASS]).toEqual([[], "the-second-value"]);
});

scenario("a node that was away through a publish and a var change still owes the look, once", async (story) => {
  const { hub, node, registry } = story;
  await begun(story);
  const [app, db] = [registry.push(APP), registry.push(DB)];
  await hub.publish(shop(), { pull: true });
  await hub.setVars({ V: "2" });
  await node.tick();
  expect([imageOf(node, "web"), imageOf(node, "db"), node.running().web]).toEqual([app, db, "2"]);

  registry.push(APP);
  await hub.setVars({ V: "3" });
  await node.tick();
  expect([imageOf(node, "web"), node.running().web]).toEqual([app, "3"]);
});

scenario("a var change that mends a failed publish gets that publish's images, and no later ones", async (story) => {
  const { hub, node, registry } = story;
  await begun(story);
  const app = registry.push(APP);
  await hub.setVars({ END: "exit 1" });
  const picky = { ...server("1", { image: APP }), command: ["sh", "-c", "${END}"] };
  await hub.publish(shop({ web: picky }, { vars: ["END"] }));
  expect(await node.tick()).toMatchObject({ result: "failed" });
  registry.push(APP);
  await hub.setVars({ END: "sleep infinity" });
  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect(imageOf(node, "web")).toBe(app);
});

scenario("services that share an image move together, and a `pull_policy` wins", async (story) => {
  const { node, registry } = story;
  const [pinned, eager] = ["registry.test/pinned:1", "registry.test/eager:1"];
  const project = shop({
    client: server("1", { image: `${DB}` }),
    stated: server("1", { image: pinned, pull_policy: "missing" }),
    beside: server("1", { image: pinned }),
    eager: server("1", { image: eager, pull_policy: "always", ...withData }),
  });
  await begun(story, project);
  const before = registry.current(pinned).id;
  const [db, , newer] = [DB, pinned, eager].map((name) => registry.push(name));
  await published(story, project);
  const images = ["db", "client", "stated", "beside", "eager"].map((service) => imageOf(node, service));
  expect(images).toEqual([db, db, before, before, newer]);
});

scenario("with the registry away a publish goes on with what is present, and says so", async (story) => {
  const { hub, node, registry } = story;
  const old = await begun(story);
  registry.push(APP);
  node.reachesRegistry = false;
  await published(story, shop({ web: server("2", { image: APP }) }));
  expect([node.running().web, imageOf(node, "web")]).toEqual(["2", old.app]);
  expect((await hub.view()).detail).toContain(`Could not ask the registry about ${APP}`);
});

scenario("an image that was made on the node is not looked up on Docker Hub, nor replaced elsewhere", async (story) => {
  const { node, registry } = story;
  for (const name of ["mine:1", APP]) node.dockerd.tag(`sha256:${name.length}`, name);
  const { about } = await published(story, {
    services: { own: server("1", { image: "mine:1" }), web: server("1", { image: APP }) },
  });
  expect([registry.asked, imageOf(node, "web")]).toEqual([[APP], `sha256:${APP.length}`]);
  expect(about.notes).toEqual([expect.stringContaining("was built or loaded on this node")]);
});

for (const [how, fields] of Object.entries({ waves: { waves: { sizes: "1,100%" } }, lockstep: { lockstep: {} } })) {
  scenario(`a rollout in ${how} looks at tags on every node, as does a node that joins`, async (story) => {
    const { hub, node, registry, addNode, until } = story;
    const other = await addNode("b");
    await begun(story);
    for (const each of [node, other]) each.startDaemon();
    await until(() => other.running().web);
    const stale = registry.current(APP);
    const [app, db] = [registry.push(APP), registry.push(DB)];
    const { rollout_id } = await hub.publish(shop(), { ...fields, pull: true });
    await until(async () => (await hub.call("GET", `/v1/rollouts/${rollout_id}`)).state === "completed");
    expect([node, other].flatMap((each) => [imageOf(each, "web"), imageOf(each, "db")])).toEqual([app, db, app, db]);

    const late = await addNode("c");
    for (const name of stale.names) late.dockerd.tag(stale.id, name);
    await late.tick();
    expect(imageOf(late, "web")).toBe(app);
  });
}

scenario("a job runs again for a new image under the same bundle, and not for the same one", async (story) => {
  const { node, registry } = story;
  const project = shop({ migrate: script("exit 0", { image: APP }) }, { jobs: ["migrate"] });
  await begun(story, project);
  await published(story, project);
  expect(node.count("migrate")).toBe(1);
  const app = registry.push(APP);
  await published(story, project);
  expect([node.count("migrate"), imageOf(node, "migrate")]).toEqual([2, app]);
});

scenario("a rollback undoes a publish that only moved a tag, before it goes to an earlier bundle", async (story) => {
  const { hub, node, registry } = story;
  await begun(story, shop({ web: server("earlier", { image: APP }) }));
  const first = registry.push(APP);
  await published(story);
  registry.push(APP);
  await published(story);
  await hub.order("refresh");
  await node.tick({ prune: true });

  // Given twice before the node has heard of it, it is one step.
  for (const _ of [1, 2]) await hub.order("rollback");
  await node.tick();
  expect([imageOf(node, "web"), node.running().web]).toEqual([first, "1"]);
  await hub.order("rollback");
  await node.tick();
  expect(node.running().web).toBe("earlier");
});

scenario(
  "after a prune, repairs, var changes and publishes need no registry and recreate nothing more",
  async (story) => {
    const { hub, node } = story;
    const project = shop({ migrate: script("exit 0", { image: "registry.test/job:1" }) }, { jobs: ["migrate"] });
    await begun(story, project);
    const database = node.ids().db;
    node.reachesRegistry = false;
    for (const change of [() => node.crash("web"), () => hub.setVars({ V: "2" }), () => hub.publish(project)]) {
      prune(node);
      await change();
      expect(await node.tick()).toMatchObject({ result: "applied", work: {} });
    }
    expect([node.running().web, node.ids().db, node.count("migrate")]).toEqual(["2", database, 1]);
  },
);

scenario("what a prune took comes back by its digest, for a rollback or a repair", async (story) => {
  const { hub, node, registry } = story;
  const old = await begun(story);
  registry.push(APP);
  await published(story, shop({ web: server("2", { image: APP }) }));
  prune(node);
  await hub.order("rollback");
  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect(imageOf(node, "web")).toBe(old.app);

  registry.push(DB);
  await node.pause({ stop: true });
  prune(node);
  expect(await node.resume()).toMatchObject({ result: "applied" });
  expect([imageOf(node, "web"), imageOf(node, "db")]).toEqual([old.app, old.db]);
});

scenario("a database comes back from a `down` with the image that wrote its data", async (story) => {
  const { hub, node, registry } = story;
  const old = await begun(story);
  await hub.order("down");
  await node.tick();
  prune(node);
  const [app] = [registry.push(APP), registry.push(DB)];
  const { notes } = (await published(story)).about;
  expect([imageOf(node, "web"), imageOf(node, "db"), notes]).toEqual([app, old.db, [expect.stringContaining(DB)]]);
});
