// A node that the install line set up, with as much of systemd as an upgrade meets. Each version runs the real agent,
// unless its `dist/tugd.cjs` names one of the `FLAWS`.
import { createHash, createPrivateKey } from "node:crypto";
import { signPackage } from "../../../src/bundle/package-signature.ts";
import { publicKeyOf } from "../../../src/bundle/signature.ts";
import { Failure, toFailure } from "../../../src/core/failure.ts";
import { lockAgent, openAgent } from "../../../src/node/agent/agent.ts";
import { Daemon } from "../../../src/node/agent/daemon/daemon.ts";
import { openMemory } from "../../../src/node/agent/memory.ts";
import { exitOf, tick } from "../../../src/node/agent/tick.ts";
import { admissionOf } from "../../../src/node/gates/placement/admission.ts";
import { judge } from "../../../src/node/upgrade/judge.ts";
import { underTrial } from "../../../src/node/upgrade/on-trial.ts";
import { isHubAway } from "../../../src/node/upgrade/probe.ts";
import { JUDGE_LINK, JUDGE_UNIT, UNITS_FOLDER } from "../../../src/node/upgrade/program.ts";
import { CURRENT_LINK, VERSIONS } from "../../../src/node/upgrade/versions.ts";
import { loadConfig } from "../../../src/platform/config.ts";
import type { Units } from "../../../src/platform/units.ts";
import { folderName } from "../../../src/protocol/packages.ts";
import { archiveOf, smallFiles } from "../../packaging/small-package.ts";
import { CONFIG_FILE, NO_SYSTEMD, STATE_DIR } from "../host/host.ts";
import { never, type Process } from "../kernel/process.ts";
import type { Network } from "../network.ts";
import type { StoryHub } from "./story-hub.ts";
import type { StoryNode } from "./story-node.ts";

const [DAEMON, TICK, TIMER] = ["tugd-agent.service", "tugd-tick.service", "tugd-tick.timer"];
const ENABLED = `/etc/systemd/system/multi-user.target.wants/${JUDGE_UNIT}`;
const RESTART_MS = { [DAEMON]: 5000, [JUDGE_UNIT]: 10_000, [TICK]: 60_000 };
const JOURNAL = `${STATE_DIR}/stacks/shop/state.json`;

/** Each may change the node and its HTTP before the agent starts, or never return. */
const FLAWS = {
  none: async () => {},
  crashes: () => Promise.reject(new Error("a fault at its start")),
  hangs: never,
  "crashes later": async ({ node, end }) => void node.clock.sleep(3000).then(end),
  "cannot check in": async ({ http }) => {
    const { send } = http;
    http.send = (request) => send({ ...request, url: request.url.replace("/checkin", "/check-in") });
  },
  "loses the engine": async ({ node }) => {
    node.engine = { ...node.engine, containers: () => Promise.reject(new Failure("ENGINE_UNAVAILABLE", "No engine.")) };
  },
  "has a newer format": async ({ node }) => {
    const journal = `${await node.disk.read(JOURNAL)}`.replace('"format": 1', '"format": 2');
    await node.disk.write(JOURNAL, journal).catch((error) => node.log.warn(`${error}`));
  },
  "gets around the guard": async ({ node }) => {
    await node.disk.write(JOURNAL, Buffer.from('{"format": 2}'));
    await node.disk.write(`${STATE_DIR}/reservations.json`, '{"format": 1, "reservations": "otherwise"}');
    await never();
  },
};

export interface Release {
  readonly version: string;
  readonly arch?: string;
  readonly flaw?: keyof typeof FLAWS;
}

function filesOf({ version, arch = "x64", flaw = "none" }: Release) {
  const units = [DAEMON, TICK, JUDGE_UNIT, "tugd-hub.service"].map((unit) => [`systemd/${unit}`, version]);
  return {
    ...smallFiles({ version, arch, mark: version + arch + flaw }),
    ...Object.fromEntries(units),
    "dist/tugd.cjs": flaw,
  };
}

function keyNamed(name: string) {
  const pkcs8 = Buffer.from("302e020100300506032b657004220420", "hex");
  const key = Buffer.concat([pkcs8, createHash("sha256").update(name).digest()]);
  return createPrivateKey({ key, format: "der", type: "pkcs8" });
}

/** What `tugd node upgrade FILE --sign KEYFILE` does. Gives the package. */
export async function offer(hub: StoryHub, release: Release, { key = "ours", backFrom = undefined } = {}) {
  const added = await hub.call("PUT", "/v1/packages", await archiveOf(filesOf(release)));
  if (key)
    await hub.call("POST", `/v1/packages/${added.sha256}/signatures`, signPackage(added, keyNamed(key), backFrom));
  return added;
}

export const signatureOf = (signed, backFrom?: string) => signPackage(signed, keyNamed("ours"), backFrom);

interface Unit {
  pid: number;
  phase: "starting" | "ready" | "ended";
  exitCode?: number;
  running?: { process: Process; stop: AbortController };
  cancelRestart?: () => void;
}

export class KitHost {
  /** The units that do not start. */
  readonly masked = new Set<string>();
  readonly #units = new Map<string, Unit>();
  readonly #wanted = new Set<string>();
  readonly #mode: "daemon" | "timer";
  readonly #origin: string;
  #pids = 100;

  constructor(
    readonly node: StoryNode,
    private readonly network: Network,
    { mode = "daemon", origin = "kit", config = {}, ...release }: Release & Record<string, unknown>,
  ) {
    const files = filesOf(release);
    const folder = folderName(JSON.parse(files["manifest.json"]));
    for (const [path, text] of Object.entries(files)) node.files.store(`${VERSIONS}/${folder}/${path}`, text);
    node.files.create(CURRENT_LINK, "link", 0o777, Buffer.from(`versions/${folder}`));
    for (const unit of [DAEMON, TICK, JUDGE_UNIT]) node.files.store(`${UNITS_FOLDER}/${unit}`, release.version);
    node.configure({ upgrade_keys: [publicKeyOf(keyNamed("ours"))], ...config });
    this.#mode = mode;
    this.#origin = origin;
    this.#boot();
  }

  /** What is on its disk. */
  installed() {
    const { files } = this.node;
    return {
      current: files.json(`${CURRENT_LINK}/manifest.json`)?.version,
      units: [
        ...new Set(
          files.list(UNITS_FOLDER).flatMap((name) => (name[0] === "." ? [] : files.text(`${UNITS_FOLDER}/${name}`))),
        ),
      ],
      folders: files.list(VERSIONS).map((name) => name.replace(/-\w{12}$/, "")),
      onTrial: files.find(JUDGE_LINK, false) !== undefined,
    };
  }

  record() {
    return this.node.files.json(`${STATE_DIR}/upgrade.json`);
  }

  powerCut() {
    this.#wanted.clear();
    for (const unit of this.#units.values()) unit.cancelRestart?.();
    this.node.powerOff();
    this.#units.clear();
    this.node.world.scheduler.after(1000, () => {
      this.node.powerOn();
      this.#boot();
    });
  }

  kill(unit: string) {
    this.#unit(unit).running?.process.exit();
  }

  #boot() {
    if (this.node.files.find(ENABLED)) this.#start(JUDGE_UNIT);
    this.#start(this.#mode === "daemon" ? DAEMON : TIMER);
  }

  #unit(name: string) {
    if (!this.#units.has(name)) this.#units.set(name, { pid: 0, phase: "ended" });
    return this.#units.get(name);
  }

  #start(name: string) {
    const { files, world } = this.node;
    this.#wanted.add(name);
    if (name === TIMER) return this.#start(TICK);
    const unit = this.#unit(name);
    const link = name === JUDGE_UNIT ? JUDGE_LINK : CURRENT_LINK;
    if (unit.running || this.masked.has(name) || (name === JUDGE_UNIT && !files.find(link))) return;
    const [root] = files.locate(link);
    const [manifest, flaw] = [files.json(`${root}/manifest.json`), files.text(`${root}/dist/tugd.cjs`)];
    if (!manifest || !flaw || !files.text(`${root}/runtime/node`))
      return world.violate("upgrades", `${link} leads to a version that is not whole.`);

    const running = { process: this.node.spawn(), stop: new AbortController() };
    unit.cancelRestart?.();
    Object.assign(unit, { running, pid: ++this.#pids, phase: "starting", exitCode: undefined });
    world.trace(this.node.name, `START ${name} ${manifest.version}`);
    running.process.onExit(() => {
      Object.assign(unit, { running: undefined, phase: "ended" });
      const restarts = name === TICK ? this.#wanted.has(TIMER) : this.#wanted.has(name);
      if (restarts && (name !== JUDGE_UNIT || unit.exitCode !== 0))
        unit.cancelRestart = world.scheduler.after(RESTART_MS[name], () => this.#start(name));
    });
    const end = (exitCode: number) => {
      if (running.process.alive) unit.exitCode = exitCode;
      running.process.exit();
    };
    const program = { ...manifest, root, origin: this.#origin, pid: unit.pid };
    this.#run(name, unit, program, FLAWS[flaw], () => end(1)).then(end, (error) => {
      running.process.log.error(toFailure(error).message);
      end(1);
    });
  }

  /** Gives the exit code. */
  async #run(name: string, unit: Unit, facts, flaw, end: () => void): Promise<number> {
    const { process, stop } = unit.running;
    await process.clock.sleep(100);
    const http = this.network.httpOf(process);
    const tools = this.node.toolsOf(process, () => this.powerCut());
    const units = this.#systemctl(process);
    const place = { ...tools, stateDir: STATE_DIR, config: await loadConfig(tools.disk, CONFIG_FILE) };
    if (name === JUDGE_UNIT) {
      await judge({ ...place, units, isHubAway: () => isHubAway(place, http) });
      return 0;
    }
    const host = { ...place, ...(await underTrial(place, { ...facts, units: async () => units })) };
    const node = { ...host, admission: admissionOf(host, http) };
    await flaw({ node, http, end });
    if (name === TICK) return exitOf(await tick(node, http, { signal: stop.signal }), false).exitCode;
    await lockAgent(node);
    const ready = async () => void Object.assign(unit, { phase: "ready" });
    const daemon = new Daemon(await openAgent(node, http, await openMemory(node)), { ...NO_SYSTEMD, ready });
    stop.signal.addEventListener("abort", () => daemon.stop());
    if (!stop.signal.aborted) await daemon.run();
    return 0;
  }

  #systemctl(caller: Process): Units {
    const { files } = this.node;
    return {
      show: (name) =>
        caller.now(() => {
          const { pid, phase, exitCode } = this.#unit(name);
          return { pid, phase, exitCode };
        }),
      start: (...names) =>
        caller.soon(20, () => {
          for (const name of names) this.#start(name);
        }),
      stop: async (names, graceMs) => {
        await caller.soon(20, () => {
          for (const name of names) this.#wanted.delete(name);
          for (const name of names) this.#unit(name).cancelRestart?.();
          for (const name of names) this.#unit(name).running?.stop.abort();
        });
        for (let ms = 0; ms < graceMs && names.some((name) => this.#unit(name).running); ms += 200)
          await caller.clock.sleep(200);
        for (const name of names) this.kill(name);
      },
      enable: () =>
        caller.soon(20, () => {
          if (files.find(ENABLED)) return;
          files.makeFolders(ENABLED.replace(/\/[^/]+$/, ""), 0o755);
          files.create(ENABLED, "file", 0o644);
        }),
      reload: () => caller.soon(20, () => {}),
    };
  }
}
