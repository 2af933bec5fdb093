import { expect } from "vitest";
import { type Story, scenario, script, server } from "../sim/scenario/index.ts";

const alone = { enrolled: false };
const slow = { ...alone, tags: ["slow"] };

function version(name: string, { healthy = true } = {}) {
  const options = { environment: { VERSION: name, KEY: "${KEY}" }, volumes: ["./data:/data", "/anonymous"] };
  const project = {
    services: {
      web: script(healthy ? "sleep infinity" : "exit 1", { ...options, restart: "unless-stopped" }),
      migrate: script("exit 0", { environment: { VERSION: name } }),
    },
    manifest: { jobs: ["migrate"], settle_s: 1, secrets: { KEY: { path: "key" } } },
  };
  return [project, { secrets: { KEY: `planted-${name}.` } }] as const;
}

/** Runs `command` again and again, and cuts it short at one moment of its writes after another. Gives their number. */
async function atEachWrite(
  { world }: Story,
  command: (name: string) => Promise<{ result: string }>,
  check: (name: string) => Promise<void>,
) {
  const seen = new Set<string>();
  for (;;) {
    const times = new Map<string, number>();
    world.crashesAt = (site) => {
      // Each write of the journal is a step of its own. Other files of one kind are alike.
      const time = site.includes("state.json") ? (times.get(site) ?? 0) + 1 : 1;
      times.set(site, time);
      const isNew = site.includes(" STACK") && !seen.has(`${site} ${time}`);
      if (isNew) seen.add(`${site} ${time}`);
      return isNew;
    };
    const name = `v${seen.size + 1}`;
    const { result } = await command(name);
    world.crashesAt = () => false;
    if (result !== "killed") return seen.size;
    await check(name);
  }
}

for (const [what, powerCut] of [
  ["`kill -9`", false],
  ["a power cut", true],
] as const) {
  scenario(
    `after ${what} at any write of a deploy, one whole release runs, and no job ran twice`,
    async (story) => {
      const { node } = story;
      await node.apply(...version("v0"));
      const { mounts } = node.container("web");
      const reached = ["v0"];

      const moments = await atEachWrite(
        story,
        (name) => node.apply(...version(name)),
        async (name) => {
          if (powerCut) node.reboot();
          expect(await node.tick()).toMatchObject({ result: "applied" });
          const { web } = node.running();
          if (web === name) reached.push(name);
          else expect(node.filesHolding(`planted-${name}.`)).toEqual([]);
          expect(web).toBe(reached.at(-1));
          expect(node.container("web")).toMatchObject({ mounts, environment: { KEY: `planted-${web}.` } });
          expect(node.count("migrate")).toBe(reached.length);
        },
      );

      expect([moments > 40, reached.length > 10]).toEqual([true, true]);
    },
    slow,
  );
}

scenario(
  "after `kill -9` at any write of a failing deploy, the old release runs",
  async (story) => {
    const { node } = story;
    await node.apply(...version("good"));

    const moments = await atEachWrite(
      story,
      (name) => node.apply(...version(name, { healthy: false })),
      async (name) => {
        await node.tick();
        expect([node.running(), node.filesHolding(`planted-${name}.`)]).toEqual([{ web: "good" }, []]);
      },
    );

    expect(moments).toBeGreaterThan(40);
  },
  slow,
);

scenario(
  "a deploy that loses power between the old container and the new is finished, and reported",
  async ({ hub, node, when }) => {
    await hub.publish({ services: { web: server("1") } });
    await node.tick();
    const { sha } = await hub.publish({ services: { web: server("2") } });

    when(/engine: destroy shop-web-1/, () => node.reboot());
    expect(await node.tick()).toEqual({ result: "killed" });
    expect(await node.status()).toMatchObject({ state: "deploying" });
    await node.tick();

    expect(node.running()).toEqual({ web: "2" });
    expect(await hub.view()).toMatchObject({ state: "healthy", running_sha: sha });
  },
);

scenario("the new containers of a deploy that cannot go on do not pass for the old release", async (story) => {
  const { hub, node, when, wait } = story;
  const { sha } = await hub.publish({ services: { web: server("1") } });
  await node.tick();
  await hub.publish({ services: { web: server("2") } });
  when(/engine: start \S+ 2/, () => node.kill());
  await node.tick();

  await node.pause();
  await wait("1m");
  await node.tick();

  expect([node.running(), (await hub.view()).running]).toMatchObject([{ web: "2" }, { sha, health: "unknown" }]);
});

scenario(
  "after `kill -9` at any write of a removal, it is whole or not begun, and the data stays",
  async (story) => {
    const { node } = story;
    await node.apply(...version("1"));
    const { mounts } = node.container("web");
    let finished = 0;

    await atEachWrite(
      story,
      () => node.remove(),
      async () => {
        await node.tick();
        if (node.running().web) expect(await node.status()).toMatchObject({ state: "healthy" });
        else {
          expect([node.ids(), node.filesHolding("planted")]).toEqual([{}, []]);
          finished++;
        }
        await node.apply(...version("1"));
        expect(node.container("web").mounts).toEqual(mounts);
      },
    );

    expect(finished).toBeGreaterThan(10);
  },
  alone,
);

scenario("a damaged journal is set aside, and what runs is untouched", async ({ hub, node }) => {
  await hub.publish({ services: { web: server("1") } });
  await node.tick();

  node.files.store(node.paths().journal, "{");

  expect(await node.tick()).toMatchObject({ code: "STATE_DAMAGED" });
  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect([node.files.text(`${node.paths().journal}.damaged-1`), node.count("web")]).toEqual(["{", 1]);
});
