import { join } from "node:path";
import { expect, test } from "vitest";
import type { Compose } from "../../src/platform/compose/compose.ts";
import type { ContainerDetails, Engine } from "../../src/platform/engine/engine.ts";

/** An engine with its Compose, real or simulated. */
export interface Subject {
  readonly engine: Engine;
  readonly compose: Compose;
  /** Present from the start. */
  readonly image: string;
  /** Writes files into a new folder, and gives its path. */
  folder(files: Record<string, string>): string;
  sleep(ms: number): Promise<void>;
  stopEngine(): Promise<void>;
  startEngine(): Promise<void>;
}

const STAYS = "sleep infinity";
let projects = 0;

function projectOn({ engine, compose, image, folder, sleep }: Subject) {
  const name = `contract${++projects}`;
  const dir = folder({});
  const run = (args: string[], reach: "engine" | "files" = "engine") =>
    compose.run({ project: name, args, reach, timeoutMs: 240_000 });
  const project = {
    name,
    run,
    service: (script: string, more = {}) => ({
      image,
      init: true,
      network_mode: "none",
      command: ["sh", "-c", script],
      ...more,
    }),
    tryUp(services: object, { top = {}, mode = "--remove-orphans" } = {}) {
      const file = join(folder({ "compose.json": JSON.stringify({ services, ...top }) }), "compose.json");
      const flags = ["--detach", "--no-build", "--pull", "never", "--no-deps", mode];
      return run(["--project-directory", dir, "--file", file, "up", ...flags, "--", ...Object.keys(services)]);
    },
    async up(services: object, options = {}) {
      const { ok, stderr } = await project.tryUp(services, options);
      expect(ok, stderr).toBe(true);
      return project.all();
    },
    async all(): Promise<Record<string, ContainerDetails>> {
      const listed = await engine.containers(name);
      return Object.fromEntries(await Promise.all(listed.map(async (c) => [c.service, await engine.inspect(c.id)])));
    },
    async until(service: string, holds: (container: ContainerDetails) => boolean) {
      for (;;) {
        const container = (await project.all())[service];
        if (container && holds(container)) return container;
        await sleep(100);
      }
    },
    dir,
  };
  return project;
}

type Case = (project: ReturnType<typeof projectOn>, subject: Subject) => Promise<void>;

const CASES: Record<string, Case> = {
  async "a file that an image lacks reads as empty"(_, { engine, image }) {
    expect(await engine.imageFiles((await engine.image(image)).id, ["/no/such/file"])).toEqual([""]);
  },

  async "config fills variables, keeps `$$` and spells mounts out"({ name, run, service }, { folder }) {
    const app = service("echo $$A", {
      environment: { A: "${A}" },
      volumes: ["./data:/data", "./conf:/conf:ro", "store:/store", "/anonymous"],
    });
    const dir = folder({
      "compose.yaml": JSON.stringify({ services: { app }, volumes: { store: {} } }),
      env: 'A="a b"\n',
    });
    const args = [`--file=${dir}/compose.yaml`, `--env-file=${dir}/env`, "config", "--format", "json"];
    const volumes = [
      { type: "bind", source: `${dir}/data`, target: "/data" },
      { type: "bind", source: `${dir}/conf`, target: "/conf", read_only: true },
      { type: "volume", source: "store", target: "/store" },
      { type: "volume", target: "/anonymous" },
    ];
    expect(JSON.parse((await run(args, "files")).stdout)).toMatchObject({
      name,
      services: { app: { command: ["sh", "-c", "echo $$A"], environment: { A: "a b" }, volumes } },
      volumes: { store: { name: `${name}_store` } },
    });
  },

  async "up starts labelled containers, whose output can be read"({ name, up, service, dir }, subject) {
    const { engine, image } = subject;
    const { app } = await up({ app: service(`echo one; echo $$A; ${STAYS}`, { environment: { A: "two" } }) });
    expect(app).toMatchObject({
      name: `${name}-app-1`,
      project: name,
      image,
      imageId: (await engine.image(image)).id,
      state: "running",
      health: null,
      exitCode: null,
      restartCount: 0,
      labels: {
        "com.docker.compose.project.working_dir": dir,
        "com.docker.compose.project.config_files": expect.stringMatching(/^\/.+\/compose\.json$/),
        "com.docker.compose.config-hash": expect.stringMatching(/^[0-9a-f]{64}$/),
      },
    });
    while ((await engine.logs(app.id, 1)) !== "two\n") await subject.sleep(100);
    expect(await engine.logs(app.id, 9)).toBe("one\ntwo\n");
    expect(await engine.inspect("0".repeat(64))).toBeUndefined();
  },

  async "up recreates only what has changed, hands anonymous volumes on and removes orphans"({ up, service }) {
    const app = (V: string) => service(STAYS, { environment: { V }, volumes: ["/anonymous"] });
    const first = await up({ app: app("1"), same: service(STAYS), orphan: service(STAYS) });
    const kept = await up({ app: app("2") }, { mode: "--no-recreate" });
    expect([kept.app.id, kept.orphan.id]).toEqual([first.app.id, first.orphan.id]);
    const second = await up({ app: app("2"), same: service(STAYS) });
    expect(Object.keys(second)).toEqual(["app", "same"]);
    expect(second.same.id).toBe(first.same.id);
    expect(second.app.id).not.toBe(first.app.id);
    expect(second.app).toMatchObject({ name: first.app.name, mounts: first.app.mounts });
    expect(second.app.mounts[0].source).toMatch(/^[0-9a-f]{64}$/);
  },

  async "health checks and exits show, and a restart policy restarts"({ up, until, service }) {
    const checked = (test: string) =>
      service(STAYS, { healthcheck: { test: ["CMD", test], interval: "700ms", retries: 1 } });
    const loop = service("exit 1", { restart: "always" });
    await up({ good: checked("true"), bad: checked("false"), job: service("exit 3"), loop });
    await until("good", ({ health }) => health === "healthy");
    expect(await until("bad", ({ health }) => health === "unhealthy")).toMatchObject({ state: "running" });
    expect(await until("job", ({ state }) => state === "exited")).toMatchObject({ exitCode: 3, restartCount: 0 });
    await until("loop", ({ state, restartCount }) => state === "restarting" && restartCount >= 3);
  },

  async "events tell how a run ended, and a start by hand clears the count of restarts"(
    { up, until, service },
    { engine },
  ) {
    const { loop } = await up({ loop: service("sleep 1; exit 3", { restart: "always" }) });
    const again = await until("loop", ({ state, restartCount }) => state === "running" && restartCount > 0);
    const died = (await engine.history()).events.find((one) => one.containerId === loop.id && one.action === "die");
    expect([died.exitCode, again.exitCode]).toEqual([3, null]);
    expect(again.finishedAtMs).toBeGreaterThan(0);
    expect(died.atMs).toBeLessThanOrEqual(again.startedAtMs);
    await engine.setRestartPolicy(loop.id, "no");
    await engine.control(loop.id, "restart");
    expect(await engine.inspect(loop.id)).toMatchObject({ restartCount: 0 });
  },

  async "a server answers on its own port while it runs"({ up, service }, { engine, sleep }) {
    const { web } = await up({ web: service("httpd -f -h /etc") });
    const ask = (port: number) => engine.httpStatus(web.id, { port, path: "/group", timeoutMs: 240_000 });
    while ("silence" in (await ask(80))) await sleep(100);
    expect([await ask(80), await ask(81)]).toEqual([{ status: 200 }, { silence: "connection refused" }]);
    await engine.control(web.id, "stop");
    expect(await ask(80)).toEqual({ unasked: "it does not run" });
  },

  async "a container tells its health check, and runs commands while it runs"({ up, service }, { engine }) {
    const { app } = await up({ app: service(STAYS, { healthcheck: { test: ["CMD", "true"], interval: "1h" } }) });
    const check = { command: ["true"], intervalMs: 3_600_000, timeoutMs: 30_000, startPeriodMs: 0, retries: 3 };
    expect(app).toMatchObject({ health: "starting", check, exposes: false });
    const exitOf = async (word: string) =>
      (await engine.exec(app.id, { command: [word], timeoutMs: 240_000 })).exitCode;
    expect([await exitOf("true"), await exitOf("false")]).toEqual([0, 1]);
    await engine.control(app.id, "stop");
    expect(await exitOf("true")).toBeNull();
  },

  async "a stopped container stays so until up, and events tell of both"({ name, up, all, service }, { engine }) {
    const services = { app: service(STAYS, { restart: "always" }) };
    const { app } = await up(services);
    const following = new AbortController();
    const events = await engine.events(name, following.signal);
    await engine.control(app.id, "stop");
    expect((await all()).app).toMatchObject({ state: "exited", exitCode: 143 });
    const past = (await engine.history()).events.filter(({ containerId }) => containerId === app.id);
    expect(past.map(({ action }) => action)).toEqual(expect.arrayContaining(["start", "kill", "die", "stop"]));
    expect(past.find(({ action }) => action === "kill").signal).toBe(15);
    expect(past.find(({ action }) => action === "start").atMs).toBeGreaterThanOrEqual(app.startedAtMs);
    expect((await up(services)).app).toMatchObject({ id: app.id, state: "running" });
    const actions = [];
    for await (const { action } of events) if (actions.push(action) === 3) following.abort();
    expect([...actions.slice(0, 2).sort(), actions[2]]).toEqual(["die", "stop", "start"]);
  },

  async "volumes outlive their containers, unless down is told otherwise"({ name, up, run, service }, { engine }) {
    const start = () =>
      up({ app: service(STAYS, { volumes: ["store:/data", "/anonymous"] }) }, { top: { volumes: { store: {} } } });
    const anonymousOf = ({ app }) => app.mounts.find(({ target }) => target === "/anonymous").source;
    const first = await start();
    await expect(engine.removeVolume(`${name}_store`)).rejects.toThrow(/in use/);
    await engine.removeContainer(first.app.id);
    const second = await start();
    expect(anonymousOf(second)).not.toBe(anonymousOf(first));
    await run(["down", "--remove-orphans"]);
    expect([await engine.containers(name), await engine.projectVolumes(name)]).toEqual([[], [`${name}_store`]]);
    const third = await start();
    await run(["down", "--remove-orphans", "--volumes"]);
    const left = [...[first, second, third].map(anonymousOf), `${name}_store`].map((v) => engine.exists("volume", v));
    expect(await Promise.all(left)).toEqual([true, true, false, false]);
    expect(await engine.volume(anonymousOf(first))).toMatchObject({
      store: "engine",
      path: expect.stringContaining(anonymousOf(first)),
      project: "",
    });
  },

  async "a name that no registry gives is answered with the reason, and nothing is pulled"(_, { engine, image }) {
    const name = `127.0.0.1:1/none@sha256:${"0".repeat(64)}`;
    const question = { login: undefined, timeoutMs: 60_000, signal: new AbortController().signal };
    expect(await engine.registryDigest(name, question)).toEqual({ reason: expect.stringMatching(/refused|unknown/) });
    expect([await engine.image(name), await engine.imageVariants(name)]).toEqual([undefined, []]);
    const { id, digests } = await engine.image(image);
    expect(digests.filter((digest) => !digest.endsWith(id))).toEqual([]);
  },

  async "tags come and go, and up refuses a missing image"({ name, tryUp, service }, { engine, image }) {
    const { id } = await engine.image(image);
    await engine.tagImage(id, `pinned.test/pin:${name}.1`);
    expect((await engine.images(`pinned.test/pin:${name}.*`)).map((found) => found.id)).toEqual([id]);
    expect(await engine.removeImage(`pinned.test/pin:${name}.1`)).toBe(true);
    expect([await engine.image(`pinned.test/pin:${name}.1`), (await engine.image(id)).tags]).toEqual([
      undefined,
      [image],
    ]);
    const missing = await tryUp({ app: service(STAYS, { image: "pinned.test/none:1" }) });
    expect(missing).toMatchObject({ ok: false, stderr: expect.stringContaining("No such image") });
  },

  async "an engine that restarts revives containers by their policies"({ name, up, tryUp, all, service }, subject) {
    const { engine } = subject;
    const policies = { no: "no", always: "always", unless: "unless-stopped", pinned: "always" };
    const stopped = { "stopped-always": "always", "stopped-unless": "unless-stopped" };
    const services = Object.entries({ ...policies, ...stopped }).map(([key, restart]) => [
      key,
      service(STAYS, { restart }),
    ]);
    const before = await up(Object.fromEntries(services));
    for (const key of Object.keys(stopped)) await engine.control(before[key].id, "stop");
    await engine.setRestartPolicy(before.pinned.id, "no");
    expect((await all()).pinned).toMatchObject({ state: "running", restartPolicy: "no" });

    const startedAtMs = await engine.startedAtMs();
    await subject.stopEngine();
    await expect(engine.containers(name)).rejects.toMatchObject({ code: "DOCKER_MISSING" });
    const lost = await tryUp({ no: service(STAYS) });
    expect(lost).toMatchObject({ ok: false, stderr: expect.stringMatching(/connect to the docker/i) });
    await subject.startEngine();
    const history = await engine.history();
    expect(history.startedAtMs).toBeGreaterThan(startedAtMs);
    expect([history.whole, history.events.filter(({ action }) => action === "stop")]).toEqual([true, []]);
    const running = Object.values(await all()).filter(({ state }) => state === "running");
    expect(running.map((container) => container.service)).toEqual(["always", "stopped-always", "unless"]);
  },
};

/** What the simulation takes an engine and Compose to do. `run` gives each case its subject. */
export function engineContract(run: (work: (subject: Subject) => Promise<void>) => Promise<void>) {
  for (const [promise, work] of Object.entries(CASES)) {
    test(promise, () => run((subject) => work(projectOn(subject), subject)));
  }
}
