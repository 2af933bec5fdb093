import { expect } from "vitest";
import { VERSION as NEW } from "../../src/core/version.ts";
import { oneOf } from "../lab/variants.ts";
import { type Story, scenario, server } from "../sim/scenario/index.ts";

const OLD = "0.1.9";
const QUICK = { upgrade: { deadline_s: 40, steady_s: 5 } };
const MODES = ["daemon", "timer"];
const shop = (version: string) => ({ services: { web: server(version, { restart: "always" }) } });

/** The story's node, as the install line leaves it, with a stack that is healthy. */
async function running({ hub, node, kit, until }: Story, options = {}) {
  await hub.publish(shop("1"));
  const host = kit.install(node, { version: OLD, config: QUICK, ...options });
  await until(async () => (await hub.view()).state === "healthy");
  return host;
}

/** Three nodes that have checked in, of which `b` is on the timer and `c` of another architecture. */
async function threeNodes(story: Story) {
  const { hub, kit, addNode, until } = story;
  const a = await running(story);
  const b = kit.install(await addNode("b"), { version: OLD, config: QUICK, mode: "timer" });
  const c = kit.install(await addNode("c"), { version: OLD, config: QUICK, arch: "arm64" });
  await until(async () => (await hub.view("b")).state === "healthy" && (await hub.view("c")).state === "healthy");
  return { a, b, c };
}

const begin = ({ hub }: Story, fields = {}) => hub.call("POST", "upgrades", fields);
const statusOf = ({ hub }: Story, id: string) => hub.call("GET", `/v1/rollouts/${id}`);
const nodes = async ({ hub }: Story) => (await hub.call("GET", "/v1/nodes")).nodes;

async function endOf(story: Story, id: string, ...hosts) {
  const { hub, until } = story;
  const ended = hub.hubs.database.db.selectFrom("rollouts").select("ended_at").where("id", "=", id);
  await until(
    async () => hosts.every((host) => !host.installed().onTrial) && (await ended.executeTakeFirst()).ended_at,
  );
  return statusOf(story, id);
}

const upgrade = async (story: Story, host, fields = {}) => endOf(story, (await begin(story, fields)).rollout_id, host);

async function eventsOf({ hub }: Story, kind: string) {
  return (await hub.events()).filter((event) => event.kind === kind).map(({ node_id, detail }) => [node_id, detail]);
}

async function expectOldVersion(story: Story, host) {
  expect(host.installed()).toEqual({ current: OLD, units: [OLD], folders: [OLD], onTrial: false });
  expect((await nodes(story))[0]).toMatchObject({ agent_version: OLD, behind: true, state: "online" });
  expect([story.node.count("web"), story.node.running()]).toEqual([1, { web: "1" }]);
}

scenario("daemons and timers of two architectures go to the hub's version wave by wave", async (story) => {
  const { hub, kit, trace } = story;
  const hosts = Object.values(await threeNodes(story));
  const before = hosts.map(({ node }) => node.ids());
  await kit.offer({ version: NEW });
  await kit.offer({ version: NEW, arch: "arm64" });

  const { rollout_id } = await begin(story, { waves: { sizes: "1,2", bake_s: 20 } });

  expect(await endOf(story, rollout_id, ...hosts)).toMatchObject({
    state: "completed",
    version: NEW,
    waves: { count: 3 },
  });
  const course = [...trace().matchAll(/ (\w) +.*?(Putting|Upgraded)/g)].map(([, node, what]) => `${node} ${what}`);
  expect(course).toEqual(["a", "b", "c"].flatMap((node) => [`${node} Putting`, `${node} Upgraded`]));
  for (const host of hosts)
    expect(host.installed()).toEqual({ current: NEW, units: [NEW], folders: [OLD, NEW], onTrial: false });
  expect(hosts.map(({ node }) => [node.ids(), node.count("web")])).toEqual(before.map((ids) => [ids, 1]));
  expect(await nodes(story)).toMatchObject(Array(3).fill({ agent_version: NEW, behind: false }));
  expect(await eventsOf(story, "node.upgraded")).toEqual(
    ["a", "b", "c"].map((node) => [node, `Upgraded from ${OLD} to ${NEW}.`]),
  );
  expect((await hub.call("GET", "/v1/stacks")).stacks).toHaveLength(1);
  expect(await begin(story)).toMatchObject({ rollout_id: null, up_to_date: ["a", "b", "c"] });
});

const FLAWS = [
  ["crashes", /it ended with exit code 1/],
  ["hangs", /it (did not get ready|finished no tick) within 40 s/],
  ["cannot check in", /no check-in was accepted within 40 s \(HUB_REFUSED: The hub answered the check-in with 404/],
  ["loses the engine", /it did not find shop healthy within 40 s/, ["daemon"]],
  [
    "gets around the guard",
    /it wrote reservations.json, stacks\/shop\/state.json so that 0.1.9 cannot read it/,
    ["daemon"],
  ],
  ["crashes later", /it ended with exit code 1/, ["daemon"]],
] as const;

for (const [flaw, reason, modes = MODES] of FLAWS)
  for (const mode of modes)
    scenario(`a version that ${flaw} is taken back on the ${mode}, and reported`, async (story) => {
      const { hub, node, kit, until } = story;
      const host = await running(story, { mode });
      const journal = node.files.text(node.paths().journal);
      await kit.offer({ version: NEW, flaw });

      const rollout = await upgrade(story, host);

      expect(rollout).toMatchObject({ state: "halted", nodes: [{ state: "failed", version: OLD }] });
      expect(rollout.detail).toMatch(reason);
      expect(await eventsOf(story, "node.upgrade_failed")).toEqual([["a", expect.stringMatching(reason)]]);
      await expectOldVersion(story, host);
      expect(node.files.text(node.paths().journal)).toBe(journal);
      await hub.publish(shop("2"));
      await until(() => node.running().web === "2");
    });

scenario("a version that has failed is not tried again, unless the operator says so", async (story) => {
  const { kit, trace, wait } = story;
  const host = await running(story);
  const trials = () => trace().split("on trial, in place of").length - 1;
  await kit.offer({ version: NEW, flaw: "crashes" });
  await upgrade(story, host);
  await wait("2m");

  expect((await upgrade(story, host)).detail).toMatch(/UPGRADE_REFUSED: .* has failed a trial here before/);
  expect(trials()).toBe(1);
  expect((await upgrade(story, host, { retry: true })).detail).toMatch(/UPGRADE_FAILED/);
  expect(trials()).toBe(2);
  await kit.offer({ version: NEW });
  expect((await upgrade(story, host)).state).toBe("completed");
});

scenario("a failure halts the waves, and what has passed stays", async (story) => {
  const { a, b, c } = await threeNodes(story);
  await story.kit.offer({ version: NEW });
  await story.kit.offer({ version: NEW, arch: "arm64", flaw: "crashes" });

  const rollout = await upgrade(story, c, { nodes: ["a", "c", "b"], waves: { sizes: "1,2" } });

  expect(rollout.nodes.map(({ node_id, state }) => `${node_id} ${state}`)).toEqual([
    "a healthy",
    "c failed",
    "b unchanged",
  ]);
  expect(rollout.detail).toContain(`${NEW} passed its trial, and stays, on a.`);
  await story.wait("2m");
  expect([a, b, c].map((host) => host.installed().current)).toEqual([NEW, OLD, OLD]);
  expect(b.installed().folders).toEqual([OLD]);
});

scenario(
  "on trial it writes no newer format and deploys nothing, and deploys as soon as it has passed",
  async (story) => {
    const { hub, node, kit, until, trace } = story;
    const host = await running(story, { config: { upgrade: { steady_s: 20 } } });
    await kit.offer({ version: NEW, flaw: "has a newer format" });
    await begin(story);
    await until(() => trace().includes("UPGRADE_PENDING"));
    await hub.publish(shop("2"));
    node.destroy("web");

    await until(() => host.record().outcome);

    expect([node.files.json(node.paths().journal).format, node.running()]).toEqual([1, { web: "1" }]);
    expect(host.record().outcome.state).toBe("succeeded");
    await until(async () => (await hub.view()).attempt.generation === 2, "3s");
  },
);

for (const mode of MODES)
  scenario(`a hub that is away for both versions is no verdict on the ${mode}`, async (story) => {
    const { kit, network, when, until, wait } = story;
    const host = await running(story, { mode });
    await kit.offer({ version: NEW });
    when(/on trial, in place of/, () => network.cuts.add("a>hub1"));
    const { rollout_id } = await begin(story);

    await until(() => host.record()?.outcome);
    await wait("2m");
    expect(host.record()).toMatchObject({
      failed: [],
      outcome: { state: "waiting", detail: expect.stringContaining("No verdict") },
    });
    expect(host.installed()).toMatchObject({ current: OLD, onTrial: false });
    network.cuts.clear();

    expect((await endOf(story, rollout_id, host)).state).toBe("completed");
    expect(await eventsOf(story, "node.upgrade_failed")).toEqual([]);
  });

scenario("an engine that is away for both versions is no verdict", async (story) => {
  const { kit, node, when, until } = story;
  const host = await running(story);
  await kit.offer({ version: NEW });
  when(/on trial, in place of/, () => node.dockerd.halt());
  const { rollout_id } = await begin(story);

  await until(() => host.record()?.outcome);
  expect(host.record()).toMatchObject({ failed: [], outcome: { detail: expect.stringContaining("engine was away") } });
  node.dockerd.boot();

  expect((await endOf(story, rollout_id, host)).state).toBe("completed");
});

scenario("it waits for a step that is under way, and for the window", async (story) => {
  const { hub, node, kit, until, wait } = story;
  const host = await running(story);
  const detailOf = async (id: string) => (await statusOf(story, id)).nodes[0].detail;
  await kit.offer({ version: NEW });
  await hub.setWindow({ cron: "10 0 * * *", for: "1h" });
  const { rollout_id, warnings } = await begin(story);
  await wait("9m");
  expect([warnings, await detailOf(rollout_id)]).toEqual([
    [expect.stringContaining("--now")],
    "Waits for its window, until Tue 2030-01-01 00:10 UTC.",
  ]);

  node.pullMs = 200_000;
  await hub.publish({ services: { web: { ...server("2"), image: "other:2" } } }, { now: true });
  await until(async () => (await detailOf(rollout_id)) === "Waits for a step of shop.");
  await until(() => host.installed().onTrial);

  expect(await hub.view()).toMatchObject({ state: "healthy", generation: 2 });
  expect((await endOf(story, rollout_id, host)).state).toBe("completed");
});

for (const mode of MODES)
  scenario(`logs that are being followed hold back neither the upgrade nor its trial on the ${mode}`, async (story) => {
    const { hub, kit, until } = story;
    const host = await running(story, { mode, config: { upgrade: { deadline_s: 600, steady_s: 5 } } });
    await kit.offer({ version: NEW });
    const servedBy: string[] = [];
    const following = (async () => {
      while (!host.record()?.outcome) await hub.followLogs("a", () => servedBy.push(host.installed().current));
    })();
    following.catch(() => undefined);
    await until(() => servedBy.length > 0);

    await begin(story);

    await until(() => host.record()?.outcome, "5m");
    expect([host.record().outcome.state, new Set(servedBy)]).toEqual(["succeeded", new Set([OLD, NEW])]);
  });

scenario("pause holds the next wave, and abort takes a download back", async (story) => {
  const { hub, kit, wait, until } = story;
  const { a, b } = await threeNodes(story);
  await kit.offer({ version: NEW });
  const { rollout_id: id, left_alone } = await begin(story);
  expect(left_alone).toEqual([{ node_id: "c", detail: expect.stringContaining(`No package of ${NEW} for arm64`) }]);
  await expect(begin(story)).rejects.toMatchObject({ code: "CONFLICT" });
  await expect(begin(story, { nodes: ["c"] })).rejects.toThrow(/signed only for x64.*package for arm64/);

  await hub.call("POST", `/v1/rollouts/${id}/pause`);
  await wait("3m");
  expect([a, b].map((host) => host.installed().folders)).toEqual([[OLD, NEW], [OLD]]);
  await hub.setWindow({ cron: "0 12 * * *", for: "1h" });
  await hub.call("POST", `/v1/rollouts/${id}/resume`);
  await until(() => b.installed().folders.includes(NEW));

  expect(await hub.call("POST", `/v1/rollouts/${id}/abort`)).toMatchObject({ state: "aborted" });
  await wait("2m");
  expect(b.installed()).toMatchObject({ current: OLD, folders: [OLD] });
});

scenario("a node that came from apt or npm, or has no key, is left alone and named with its command", async (story) => {
  const { kit, addNode, until } = story;
  const host = await running(story, { origin: "apt" });
  kit.install(await addNode("b"), { version: OLD, origin: "npm" });
  kit.install(await addNode("c"), { version: OLD, config: { upgrade_keys: [] } });
  await until(async () => (await nodes(story)).every(({ state }) => state === "online"));
  await kit.offer({ version: NEW });

  const { rollout_id, left_alone } = await begin(story);

  expect([rollout_id, host.installed().folders]).toEqual([null, [OLD]]);
  expect(left_alone.map(({ detail }) => detail)).toEqual([
    expect.stringContaining(`\`apt install ./tugd_${NEW}-1_amd64.deb\``),
    expect.stringContaining(`\`npm install --global --ignore-scripts ./tugd-${NEW}.tgz`),
    expect.stringMatching(/`tugd keygen`.*`tugd node add NODE --env prod`/),
  ]);
});

/** As a captured hub could: the upgrade in each reply is changed on its way. */
function alterUpgrades({ network }: Story, change: (upgrade) => object) {
  network.onAnswer = ({ path }, answer) => {
    const reply = path.endsWith("/checkin") && JSON.parse(`${answer.body}`);
    if (reply?.upgrade)
      answer.body = Buffer.from(JSON.stringify({ ...reply, upgrade: { ...reply.upgrade, ...change(reply.upgrade) } }));
  };
}

scenario("a node takes only what a key of its own has signed, whatever the hub says", async (story) => {
  const { kit, trace } = story;
  const host = await running(story);
  const unsigned = await kit.offer({ version: NEW, flaw: "hangs" }, { key: null });
  await expect(begin(story)).rejects.toMatchObject({ code: "NOT_FOUND", remedy: expect.stringContaining("--sign") });
  await kit.offer({ version: NEW }, { key: "theirs" });
  const refusal = /UPGRADE_REFUSED: .* is not signed by a key in this node's `upgrade_keys`.* 0.1.9 still runs/;
  expect((await upgrade(story, host)).detail).toMatch(refusal);

  await kit.offer({ version: NEW });
  for (const change of [{ signatures: [] }, unsigned, { version: "9.0.0" }]) {
    alterUpgrades(story, () => change);
    expect((await upgrade(story, host)).detail).toMatch(refusal);
  }
  expect(trace()).not.toMatch(/ a +GET \/v1\/packages/);
  await expectOldVersion(story, host);
});

scenario(
  "a node goes to an older version only if the signature says so, and old versions are pruned",
  async (story) => {
    const { kit } = story;
    const host = await running(story);
    const older = await kit.offer({ version: "0.1.8" }, { backFrom: "0.1.10" });
    const packages = [older.sha256];
    expect((await begin(story, { packages })).left_alone).toMatchObject([
      { detail: expect.stringContaining("--back-from 0.1.9") },
    ]);
    await kit.offer({ version: NEW });
    alterUpgrades(story, () => ({ ...older, signatures: [kit.signatureOf(older, "0.1.10")] }));
    expect((await upgrade(story, host)).detail).toMatch(/0.1.8 is older than 0.1.9/);
    alterUpgrades(story, () => ({}));

    await upgrade(story, host);
    await kit.offer({ version: "0.1.8" }, { backFrom: NEW });

    expect((await upgrade(story, host, { packages })).state).toBe("completed");
    expect(host.installed()).toMatchObject({ current: "0.1.8", folders: ["0.1.8", NEW] });
  },
);

scenario("a download that is cut off or altered, or no package, changes nothing", async (story) => {
  const { kit, network } = story;
  const host = await running(story);
  const offered = await kit.offer({ version: NEW });
  const spoil = (change: (bytes: Buffer) => Buffer, times = Infinity) => {
    const before = network.onAnswer;
    network.onAnswer = (message, answer) => {
      before(message, answer);
      if (message.path.startsWith("/v1/packages/") && times-- > 0) answer.body = change(answer.body);
    };
  };
  for (const [change, reason] of [
    [(bytes) => bytes.subarray(0, 100), /download was cut off after 100 of \d+ bytes/],
    [(bytes) => Buffer.from(bytes).reverse(), /download does not have the SHA-256 that was signed/],
    [(bytes) => Buffer.concat([bytes, bytes]), /download is larger than what was signed/],
  ] as const) {
    alterUpgrades(story, () => ({}));
    spoil(change);
    expect((await upgrade(story, host)).detail).toMatch(reason);
    await expectOldVersion(story, host);
  }

  // The digest of three zeros, which the key's holder has signed by mistake.
  const junk = { ...offered, size: 3, sha256: "709e80c88487a2411e1ee4dfb9f22a861492d20c4765150c0c794abd70f8147c" };
  alterUpgrades(story, () => ({ ...junk, signatures: [kit.signatureOf(junk)] }));
  const { onAnswer } = network;
  network.onAnswer = (message, answer) => {
    onAnswer(message, answer);
    if (message.path.startsWith("/v1/packages/")) Object.assign(answer, { status: 200, body: Buffer.alloc(3) });
  };
  expect((await upgrade(story, host)).detail).toMatch(/not a package of tugd/);
  await expectOldVersion(story, host);

  alterUpgrades(story, () => ({}));
  spoil((bytes) => bytes.subarray(0, 100), 2);
  expect((await upgrade(story, host)).state).toBe("completed");
});

scenario("a disk that is full, before the trial or during it, leaves the old version running", async (story) => {
  const { node, kit, when, until, trace } = story;
  const host = await running(story);
  await kit.offer({ version: NEW });
  node.files.full = true;
  expect((await upgrade(story, host)).detail).toMatch(/DISK_INSUFFICIENT/);
  node.files.full = false;

  when(new RegExp(`START tugd-agent.service ${NEW}`), () => Object.assign(node.files, { full: true }));
  const { rollout_id } = await begin(story);
  await until(() => trace().match(/START tugd-agent.service 0.1.9/g).length === 2);
  expect(host.installed().current).toBe(OLD);
  node.files.full = false;

  expect((await endOf(story, rollout_id, host)).state).toBe("halted");
  await expectOldVersion(story, host);
});

scenario("a judge that does not start, or is killed, leaves the old version running", async (story) => {
  const { kit, when } = story;
  const host = await running(story);
  await kit.offer({ version: NEW });
  host.masked.add("tugd-upgrade.service");
  expect((await upgrade(story, host)).detail).toMatch(/tugd-upgrade.service did not begin the trial/);
  host.masked.clear();

  when(new RegExp(`START tugd-agent.service ${NEW}`), () => host.kill("tugd-upgrade.service"));

  expect((await upgrade(story, host)).detail).toMatch(/its judge was stopped before the verdict/);
  await expectOldVersion(story, host);
});

scenario("the install line overrules a trial", async (story) => {
  const { hub, node, kit, when, until } = story;
  const host = await running(story);
  await kit.offer({ version: NEW });
  when(new RegExp(`START tugd-agent.service ${NEW}`), () => {
    node.files.remove("/usr/local/lib/tugd/judge");
    host.kill("tugd-upgrade.service");
  });

  expect((await upgrade(story, host)).state).toBe("completed");

  expect([host.record(), node.files.find("/var/lib/tugd/before-upgrade")]).toEqual([
    { format: 1, failed: [] },
    undefined,
  ]);
  await hub.publish(shop("2"));
  await until(() => node.running().web === "2");
});

const CUTS = MODES.flatMap((mode) => ["none", "gets around the guard"].map((flaw) => ({ mode, flaw, moment: /./ })));
const USUAL_CUTS = { mode: "daemon", flaw: "none", moment: /^after/ };

for (const { mode, flaw, moment } of oneOf(CUTS, USUAL_CUTS))
  scenario(
    `a power cut at any write of an upgrade (${mode}, flaw: ${flaw}) ends on a whole version, truly reported`,
    async (story) => {
      const { world, node, kit, until, hub } = story;
      const host = await running(story, {
        mode,
        config: { upgrade: { deadline_s: 20, steady_s: 0.5 }, heal_attempts: 1000 },
      });
      const ids = node.ids();
      const endings = new Set();
      const tried = new Set<string>();
      for (let round = 1, isCut = true; isCut; round++) {
        const [from, version] = [host.installed().current, `1.0.${round}`];
        const { sha256 } = await kit.offer({ version, flaw });
        const counts = new Map<string, number>();
        let atCut: { trial?: { verdict?: { kind: string } } } | undefined;
        isCut = false;
        world.crashesAt = (site) => {
          // One file of a folder stands for the others, and one proof for all.
          const kind = site.replace(/-\d+$/, "").replace(/(before-upgrade|versions)\/(\.incoming\/\w+)?.*/, "$1/$2");
          counts.set(kind, (counts.get(kind) ?? 0) + 1);
          const place = `${kind} ${/upgrade\.json|current|systemd/.test(kind) ? counts.get(kind) : ""}`;
          if (
            isCut ||
            tried.has(place) ||
            !moment.test(site) ||
            !/upgrade|versions|judge| current|systemd|reservations/.test(kind)
          )
            return false;
          tried.add(place);
          isCut = true;
          world.scheduler.after(1, () => (atCut = host.record()));
          return true;
        };

        const rollout = await upgrade(story, host, { packages: [sha256] });
        await until(async () => !host.record().trial && (await hub.view()).state === "healthy");

        const wasOnTrial = atCut?.trial && atCut.trial.verdict?.kind !== "passed";
        const runs = wasOnTrial || flaw !== "none" ? from : version;
        const said = [...tried].at(-1);
        expect(host.installed(), said).toMatchObject({ current: runs, units: [runs], onTrial: false });
        expect(host.installed().folders.length, said).toBeLessThanOrEqual(2);
        expect(rollout, said).toMatchObject({
          state: runs === from ? "halted" : "completed",
          nodes: [{ version: runs }],
        });
        if (wasOnTrial && !atCut.trial.verdict) expect(rollout.detail, said).toContain("the host rebooted");
        expect(node.files.json(node.paths().journal).format, said).toBe(1);
        endings.add(rollout.state);
      }
      expect([node.ids(), endings.has("halted"), tried.size > 20]).toEqual([ids, true, true]);
    },
    { tags: ["slow"] },
  );
