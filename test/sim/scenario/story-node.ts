import { parse, stringify } from "yaml";
import { lockAgent, openAgent } from "../../../src/node/agent/agent.ts";
import { Daemon } from "../../../src/node/agent/daemon/daemon.ts";
import { enrol } from "../../../src/node/agent/enrol.ts";
import { openMemory } from "../../../src/node/agent/memory.ts";
import { logFailure, logResult } from "../../../src/node/agent/narrate.ts";
import { exitOf, tick } from "../../../src/node/agent/tick.ts";
import { fileSecrets } from "../../../src/node/credentials/local-secrets.ts";
import { admissionOf } from "../../../src/node/gates/placement/admission.ts";
import { runByHand } from "../../../src/node/stack/backup/run.ts";
import { applyStack, pauseStack, removeStack, restartStack, resumeStack } from "../../../src/node/stack/by-hand.ts";
import {
  createSnapshot,
  deleteSnapshot,
  listSnapshots,
  restoreSnapshot,
} from "../../../src/node/stack/data/snapshots/by-hand.ts";
import type { Node } from "../../../src/node/stack/node.ts";
import type { StackResult } from "../../../src/node/stack/result.ts";
import { stackPaths } from "../../../src/node/stack/state/paths.ts";
import { BACKUP, PROOF } from "../../../src/node/stack/state/runs.ts";
import { readStatus } from "../../../src/node/stack/status-rows.ts";
import { defaultConfig, loadConfig } from "../../../src/platform/config.ts";
import type { Http } from "../../../src/platform/http/http.ts";
import { decodeJoin } from "../../../src/protocol/join.ts";
import type { SnapshotList } from "../../../src/protocol/snapshots.ts";
import { Computer } from "../host/computer.ts";
import { type Box, isUp } from "../host/dockerd.ts";
import { CONFIG_FILE, NO_SYSTEMD, STATE_DIR } from "../host/host.ts";
import type { Process } from "../kernel/process.ts";
import type { World } from "../kernel/world.ts";
import type { Network } from "../network.ts";
import { type Project, STACK } from "./project.ts";
import { pack } from "./story-hub.ts";

const KILLED = { result: "killed" } as const;

const withCode = (outcome: StackResult) => ({ ...outcome, code: outcome.failure?.code });

/** A node on which nothing happens until the story says so: tugd's commands, and what a person does with Docker. */
export class StoryNode extends Computer {
  readonly #running = new Set<Process>();
  readonly #actions: { box: Box; action: string }[] = [];

  constructor(
    world: World,
    name: string,
    private readonly network: Network,
  ) {
    super(world, name);
    this.dockerd.onAction = (box, action) => this.#actions.push({ box, action });
  }

  /** One run of tugd, with the config as it is now. If it is killed, its `result` is "killed". */
  run<T>(command: (node: Node, signal: AbortSignal, http: Http) => Promise<T>): Promise<T | typeof KILLED> {
    const process = this.spawn();
    const http = this.network.httpOf(process);
    const tools = this.toolsOf(process);
    const main = async () => {
      const config = (await loadConfig(tools.disk, CONFIG_FILE)) ?? defaultConfig();
      const host = { ...tools, config, stateDir: STATE_DIR };
      return command({ ...host, admission: admissionOf(host, http) }, new AbortController().signal, http);
    };
    this.#running.add(process);
    return new Promise((resolve, reject) => {
      process.onExit(() => {
        this.#running.delete(process);
        resolve(KILLED);
      });
      main()
        .then(resolve, reject)
        .finally(() => process.exit());
    });
  }

  enrol(join: string) {
    return this.run(({ disk, log }) =>
      enrol(disk, { configFile: CONFIG_FILE, stateDir: STATE_DIR }, decodeJoin(join), log),
    );
  }

  /** Adds to its config file. */
  configure(settings: object) {
    this.files.store(CONFIG_FILE, stringify({ ...parse(this.files.text(CONFIG_FILE) ?? ""), ...settings }));
  }

  /** Gives the outcome of one stack with its failure's `code`, and the tick's `exitCode`, `stacks` and `failures`. */
  tick({ prune = false, stack = STACK } = {}) {
    return this.run(async (node, signal, http) => {
      const ticked = await tick(node, http, { signal, prune });
      if (!ticked) return { result: "skipped" };
      for (const outcome of ticked.stacks) logResult(node, outcome);
      for (const failure of ticked.failures) logFailure(node, failure);
      const outcome = ticked.stacks.find((one) => one.stack === stack);
      return {
        ...(outcome && withCode(outcome)),
        ...ticked,
        exitCode: exitOf(ticked, node.config.laptop_mode).exitCode,
      };
    });
  }

  /** It runs until `kill`, or the end of the story. */
  startDaemon() {
    this.run(async (node, _signal, http) => {
      await lockAgent(node);
      await new Daemon(await openAgent(node, http, await openMemory(node)), NO_SYSTEMD).run();
    }).catch((error) => this.world.violate("named failures", `The daemon ended: ${error.stack}`));
  }

  /** `target` adds to the order, such as `allowRollback`. */
  async apply(project: Project, { secrets = {}, ...target } = {}) {
    const { sha, stack, needs, bundle } = await pack(this.world, project);
    this.files.store("/root/secrets.json", JSON.stringify(secrets));
    const fetch = async () => [bundle];
    const order = { sha, origin: "local", generation: null, allowRollback: false, vars: {}, fetch, needs, ...target };
    return this.run(async (node, signal) =>
      withCode(await applyStack(node, stack, order, await fileSecrets(node, "/root/secrets.json"), signal)),
    );
  }

  pause({ stop = false, stack = STACK } = {}) {
    return this.run((node, signal) => pauseStack(node, stack, stop, signal).then(withCode));
  }

  restart(service?: string, stack = STACK) {
    return this.run((node, signal) => restartStack(node, stack, service, { signal, stopping: signal }).then(withCode));
  }

  resume(stack = STACK) {
    return this.run((node, signal) => resumeStack(node, stack, signal).then(withCode));
  }

  remove({ purgeVolumes = false, stack = STACK } = {}) {
    return this.run((node, signal) => removeStack(node, stack, purgeVolumes, signal).then(withCode));
  }

  backUp(stack = STACK) {
    return this.run((node, signal) => runByHand(node, stack, BACKUP, undefined, signal));
  }

  prove(id?: string, stack = STACK) {
    return this.run((node, signal) => runByHand(node, stack, PROOF, id, signal));
  }

  snapshot(stack = STACK) {
    return this.run((node, signal) => createSnapshot(node, stack, signal));
  }

  async snapshots(stack = STACK) {
    return (await this.run((node) => listSnapshots(node, stack))) as SnapshotList;
  }

  restoreSnapshot(id: string, stack = STACK) {
    return this.run((node, signal) => restoreSnapshot(node, stack, id, signal).then(withCode));
  }

  deleteSnapshot(id: string, stack = STACK) {
    return this.run((node, signal) => deleteSnapshot(node, stack, id, signal));
  }

  status(stack = STACK) {
    return this.run(async (node) => (await readStatus(node)).find(({ name }) => name === stack));
  }

  /** `kill -9` of every tugd here. A Compose that it started goes on. */
  kill() {
    this.world.trace(this.name, "KILL -9");
    for (const process of [...this.#running]) process.exit();
  }

  /** A power cut: what was not synced may be lost. */
  reboot() {
    this.powerOff();
    this.powerOn();
  }

  restartEngine() {
    this.dockerd.halt();
    this.dockerd.boot();
  }

  /** For `files.text`, `files.list` and `files.store`. */
  paths(stack = STACK) {
    return stackPaths(STATE_DIR, stack);
  }

  /** The paths of tugd's files that hold this text. */
  filesHolding(text: string) {
    return [...this.files.walk(STATE_DIR)].filter(([, { data }]) => data.includes(text)).map(([path]) => path);
  }

  container(service: string, stack = STACK): Box {
    const box = this.dockerd.of(stack).find((one) => one.service === service);
    if (!box) throw new Error(`${this.name} has no container of ${service}.`);
    return box;
  }

  /** The `VERSION` of each service that is up. */
  running(stack = STACK) {
    const up = this.dockerd.of(stack).filter(isUp);
    return Object.fromEntries(up.map(({ service, environment }) => [service, environment.VERSION]));
  }

  /** The id of each service's container, running or not. */
  ids(stack = STACK) {
    return Object.fromEntries(this.dockerd.of(stack).map(({ service, id }) => [service, id]));
  }

  /** How often any container of this service has started, or done another of the engine's actions. */
  count(service: string, action = "start") {
    const isIts = ({ box }) => box.service === service && !box.labels["dev.tugd.placeholder"];
    return this.#actions.filter((past) => isIts(past) && past.action === action).length;
  }

  /** `docker stop`. */
  stop(service: string) {
    this.dockerd.stop(this.container(service));
  }

  /** Its process dies. */
  crash(service: string) {
    this.dockerd.crash(this.container(service));
  }

  /** `docker rm -f`. */
  destroy(service: string) {
    this.dockerd.remove(this.container(service));
  }
}
