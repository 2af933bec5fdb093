import { toFailure } from "../../../src/core/failure.ts";
import { lockAgent, openAgent } from "../../../src/node/agent/agent.ts";
import { Daemon } from "../../../src/node/agent/daemon/daemon.ts";
import { enrol } from "../../../src/node/agent/enrol.ts";
import { openMemory } from "../../../src/node/agent/memory.ts";
import { logFailure, logResult } from "../../../src/node/agent/narrate.ts";
import { tick } from "../../../src/node/agent/tick.ts";
import { admissionOf } from "../../../src/node/gates/placement/admission.ts";
import { answer } from "../../../src/node/gates/placement/endpoint.ts";
import { enforcerOf } from "../../../src/node/gates/placement/enforcer.ts";
import { stackPaths } from "../../../src/node/stack/state/paths.ts";
import type { AgentConfig } from "../../../src/platform/config-schema.ts";
import { decodeJoin } from "../../../src/protocol/join.ts";
import { remembering } from "../kernel/platform.ts";
import type { Process } from "../kernel/process.ts";
import type { World } from "../kernel/world.ts";
import type { Network } from "../network.ts";
import { Computer } from "./computer.ts";

export const STATE_DIR = "/var/lib/tugd";
export const CONFIG_FILE = "/etc/tugd/agent.yaml";
const INTERVAL_S = 20;
export const NO_SYSTEMD = {
  ready: async () => {},
  status: async () => {},
  feed: async () => {},
  feedEveryMs: undefined,
};

const journalPath = remembering((stack) => stackPaths(STATE_DIR, stack).journal);
/** The checks ask after every step. */
const journals = new WeakMap<Buffer, ReturnType<typeof JSON.parse>>();

/** `timer` runs `tugd tick` and `tugd endpoint`; `nat` is a daemon that the hub cannot call. */
export type Mode = "daemon" | "timer" | "nat";

/** A node: the real agent, started as systemd would start it. */
export class Host extends Computer {
  /** The operator has powered it off, and it stays so. */
  heldOff = false;
  /** The daemon, or the tick that is under way. */
  agent: { process: Process; stop: AbortController; sinceMs: number } | undefined;
  #endpoint: Process | undefined;
  #config: AgentConfig | undefined;
  #cancelStart = () => {};

  constructor(
    world: World,
    name: string,
    readonly mode: Mode,
    private readonly network: Network,
    purgesAbsent: boolean,
  ) {
    super(world, name);
    const absent = `volumes_on_absent: ${purgesAbsent ? "purge" : "keep"}`;
    this.files.store(CONFIG_FILE, `interval_s: ${INTERVAL_S}\nsecret_check_s: 45\nkeep_releases: 2\n${absent}\n`);
    network.listen(`${name}.test`, () => this.#server());
  }

  get address() {
    return this.mode === "nat" ? null : `http://${this.name}.test:8775`;
  }

  journal(stack: string) {
    const bytes = this.files.find(journalPath(stack))?.data;
    if (bytes && !journals.has(bytes)) journals.set(bytes, JSON.parse(`${bytes}`));
    return bytes ? journals.get(bytes) : null;
  }

  /** `tugd enroll`, and a restart of the service. False if it did not get to its end. */
  enrol(join: string) {
    const process = this.spawn();
    const { disk, log } = this.toolsOf(process, () => this.crash(process));
    return new Promise<boolean>((resolve) => {
      process.onExit(() => resolve(false));
      enrol(disk, { configFile: CONFIG_FILE, stateDir: STATE_DIR }, decodeJoin(join), log)
        .then(({ config }) => {
          this.#config = config;
          resolve(true);
          if (this.agent) this.agent.stop.abort();
          else this.#startIn(100);
        })
        .catch((error) => log.error(`${toFailure(error)}`))
        .finally(() => process.exit());
    });
  }

  /** By `kill -9`, or by a power cut. */
  crash(process: Process) {
    if (this.world.random.chance(0.35)) this.reboot();
    else {
      this.world.count("fault: agent killed");
      this.world.trace(this.name, "KILL -9");
      process.exit();
    }
  }

  reboot() {
    if (!this.powered) return;
    this.world.count("fault: power cut");
    this.powerOff();
    this.world.scheduler.after(this.world.random.between(500, 6000), () => this.powerOn());
  }

  override powerOn() {
    if (this.powered || this.heldOff) return;
    super.powerOn();
    this.#startIn(1000);
  }

  #startIn(mostMs: number) {
    this.#cancelStart();
    this.#cancelStart = this.world.scheduler.after(this.world.random.between(mostMs / 2, mostMs), () => this.#start());
  }

  #start() {
    if (!this.powered || !this.#config || this.agent) return;
    const process = this.spawn();
    const stop = new AbortController();
    this.agent = { process, stop, sinceMs: this.world.nowMs };
    process.onExit(() => {
      this.agent = undefined;
      this.#startIn(this.mode === "timer" ? INTERVAL_S * 500 : 2000);
    });
    const running = this.mode === "timer" ? this.#tick(process, stop.signal) : this.#daemon(process, stop.signal);
    running.catch((error) => process.log.error(`${toFailure(error)}`)).finally(() => process.exit());
  }

  #open(process: Process) {
    const http = this.network.httpOf(process);
    const host = { ...this.toolsOf(process, () => this.crash(process)), config: this.#config, stateDir: STATE_DIR };
    return { node: { ...host, admission: admissionOf(host, http) }, http };
  }

  async #tick(process: Process, signal: AbortSignal) {
    const { node, http } = this.#open(process);
    const result = await tick(node, http, { signal, prune: this.world.random.chance(0.05) });
    for (const outcome of result?.stacks ?? []) logResult(node, outcome);
    for (const failure of result?.failures ?? []) logFailure(node, failure);
  }

  async #daemon(process: Process, signal: AbortSignal) {
    const { node, http } = this.#open(process);
    await lockAgent(node);
    const daemon = new Daemon(await openAgent(node, http, await openMemory(node)), NO_SYSTEMD);
    signal.addEventListener("abort", () => daemon.stop());
    if (!signal.aborted) await daemon.run();
  }

  #server() {
    if (this.mode === "timer" && this.powered && !this.#endpoint?.alive) this.#endpoint = this.spawn();
    const process = this.mode === "timer" ? this.#endpoint : this.agent?.process;
    if (!process?.alive || !this.#config) return undefined;
    const { node, http } = this.#open(process);
    return {
      process,
      async handle(request) {
        const [status, body] = await answer(enforcerOf(node, http), request);
        return { status, headers: {}, body: JSON.stringify(body) };
      },
    };
  }
}
