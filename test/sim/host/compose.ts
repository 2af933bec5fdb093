import { hashJson } from "../../../src/core/canonical-json.ts";
import { parseDurationMs } from "../../../src/core/duration.ts";
import { WORKING_DIR_LABEL } from "../../../src/node/stack/prepare/refusals/ownership.ts";
import type { Compose, ComposeCall } from "../../../src/platform/compose/compose.ts";
import { PROJECT_LABEL, SERVICE_LABEL } from "../../../src/platform/engine/engine.ts";
import type { ProcessResult } from "../../../src/platform/run-process.ts";
import type { Process } from "../kernel/process.ts";
import { configText, loadModel } from "./compose-config.ts";
import type { Computer } from "./computer.ts";
import type { Blueprint, Box } from "./dockerd.ts";
import { registryIn } from "./registry.ts";

const HASH_LABEL = "com.docker.compose.config-hash";
const FILES_LABEL = "com.docker.compose.project.config_files";
const STEP_MS = 200;

/** Each call is a process of its own, which holds the stack lock and goes on when its parent is killed. */
export function composeOf(parent: Process, computer: Computer): Compose {
  const run = (call: ComposeCall) =>
    new Promise<ProcessResult>((resolve, reject) => {
      call.signal?.throwIfAborted();
      const child = computer.spawn();
      if (call.lock) computer.locks.inherit(call.lock, child);
      const end = (result: Partial<ProcessResult>) => {
        cancel();
        call.signal?.removeEventListener("abort", cut);
        child.exit();
        if (!parent.alive) return;
        if (call.signal?.aborted) reject(call.signal.reason);
        else resolve({ ok: false, timedOut: false, stdout: "", stderr: "", ...result });
      };
      const cut = () => parent.alive && end({ timedOut: true });
      const cancel = parent.world.scheduler.after(call.timeoutMs, cut);
      call.signal?.addEventListener("abort", cut);
      child
        .soon(60, () => new Invocation(child, computer, call).run())
        .then(
          (stdout) => end({ ok: true, stdout: stdout ?? "" }),
          (error) => end({ stderr: error.message }),
        );
    });
  return {
    dockerConfig: "/root/.docker",
    version: () => parent.now(() => "2.26.1"),
    stamp: () => "",
    hostLogin: () => parent.now(() => undefined),
    run: (call) => parent.now(() => run(call)),
  };
}

class Invocation {
  readonly #args: string[];
  readonly #model;

  constructor(
    private readonly process: Process,
    private readonly computer: Computer,
    private readonly call: ComposeCall,
  ) {
    this.#args = call.args.flatMap((arg) => (arg.startsWith("--") ? arg.split("=") : arg));
    const file = this.#option("--file");
    this.#model = file && loadModel(computer.files, call.project, file, this.#option("--env-file"), call.input);
  }

  async run() {
    const verb = this.#args.find((arg) => ["config", "pull", "up", "down"].includes(arg));
    if (this.#args.includes("--hash")) {
      return Object.entries(this.#model.services)
        .map(([service, definition]) => `${service} ${hashJson(definition)}\n`)
        .join("");
    }
    if (verb === "config") return configText(this.#model);
    if (verb === "pull") await this.#pull();
    else if (verb === "up") await this.#up();
    else if (verb === "down") await this.#down();
    else this.process.world.violate("simulation", `Compose ${this.call.args.join(" ")} is not simulated.`);
  }

  get #dockerd() {
    return this.computer.dockerd;
  }

  #option(name: string) {
    return this.#args.includes(name) ? this.#args[this.#args.indexOf(name) + 1] : undefined;
  }

  #step<T>(effect: () => T, usualMs = STEP_MS) {
    return this.process.soon(usualMs, () => {
      if (!this.#dockerd.up) throw new Error("Cannot connect to the Docker daemon");
      return effect();
    });
  }

  async #pull() {
    for (const { image } of Object.values<{ image: string }>(this.#model.services)) {
      await this.#step(() => {
        const { id, names } = registryIn(this.process.world).serve(image, this.computer);
        for (const name of names) this.#dockerd.tag(id, name);
      }, this.computer.pullMs);
    }
  }

  async #up() {
    const { project } = this.call;
    const found = await this.#step(() => this.#dockerd.of(project).filter(({ labels }) => labels[HASH_LABEL]), 5);
    for (const { name, external } of Object.values<{ name: string; external?: boolean }>(this.#model.volumes ?? {})) {
      if (external && !this.#dockerd.volumes.has(name)) throw new Error(`external volume "${name}" not found`);
      this.#dockerd.makeVolume(name, project);
    }
    if (this.#args.includes("--remove-orphans")) {
      for (const box of found.filter(({ service }) => !this.#model.services[service])) await this.#stopAndRemove(box);
    }
    const boxes = [];
    for (const service of this.#args.slice(this.#args.indexOf("--") + 1)) {
      if (this.#model.services[service].scale === 0) continue;
      const [old, ...surplus] = found.filter((box) => box.service === service);
      for (const box of surplus) await this.#stopAndRemove(box);
      boxes.push(await this.#converge(this.#blueprint(service, old), old));
    }
    if (this.#args.includes("--no-start")) return;
    for (const box of boxes) await this.#step(() => this.#dockerd.start(box));
  }

  async #converge(wanted: Blueprint, old: Box | undefined) {
    const dockerd = this.#dockerd;
    if (!old) return this.#step(() => dockerd.create(wanted));
    const same = old.labels[HASH_LABEL] === wanted.labels[HASH_LABEL] && old.imageId === dockerd.imageId(wanted.image);
    if (same || this.#args.includes("--no-recreate")) return old;
    const box = await this.#step(() => dockerd.create({ ...wanted, name: `${old.id.slice(0, 12)}_${wanted.name}` }));
    await this.#stopAndRemove(old);
    await this.#step(() => dockerd.rename(box, wanted.name));
    return box;
  }

  async #stopAndRemove(box: Box) {
    await this.#step(() => this.#dockerd.stop(box));
    await this.#step(() => this.#dockerd.remove(box));
  }

  async #down() {
    const { project } = this.call;
    const dockerd = this.#dockerd;
    const boxes = await this.#step(() => dockerd.of(project), 5);
    for (const box of boxes) await this.#stopAndRemove(box);
    if (!this.#args.includes("--volumes")) return;
    const mounted = boxes.flatMap(({ mounts }) => mounts.map(({ source }) => source));
    for (const [name, owner] of [...dockerd.volumes]) {
      if (owner === project || (!owner && mounted.includes(name))) await this.#step(() => dockerd.removeVolume(name));
    }
  }

  #blueprint(service: string, old: Box | undefined): Blueprint {
    const { project } = this.call;
    const definition = this.#model.services[service];
    const { image, command, environment = {}, restart = "no", volumes = [], labels, healthcheck } = definition;
    const anonymous = (target: string) =>
      old?.mounts.find((mount) => mount.target === target && mount.type === "volume")?.source ??
      this.process.world.random.bytes(32).toString("hex");
    return {
      name: definition.container_name ?? `${project}-${service}-1`,
      project,
      service,
      image,
      environment,
      restartPolicy: restart,
      script: command.at(-1),
      check: healthcheck && {
        command: healthcheck.test.slice(1),
        intervalMs: parseDurationMs(healthcheck.interval ?? "30s"),
        timeoutMs: parseDurationMs(healthcheck.timeout ?? "30s"),
        startPeriodMs: parseDurationMs(healthcheck.start_period ?? "0s"),
        retries: healthcheck.retries ?? 3,
      },
      readyAfterMs: parseDurationMs(environment.READY_AFTER ?? "0s"),
      exposes: Boolean(definition.expose ?? definition.ports),
      attachments: definition.networks && [{ network: "net", addresses: [], aliases: [service] }],
      publishes: (definition.networks ? (definition.ports ?? []) : []).map(({ published, target }) => ({
        hostAddress: "0.0.0.0",
        hostPort: Number(published),
        port: target,
      })),
      labels: {
        ...labels,
        [PROJECT_LABEL]: project,
        [SERVICE_LABEL]: service,
        [WORKING_DIR_LABEL]: this.#option("--project-directory"),
        [FILES_LABEL]: this.#option("--file"),
        [HASH_LABEL]: hashJson(definition),
      },
      mounts: volumes.map(({ type, source, target, read_only }) => ({
        type,
        source: type === "bind" ? source : source ? this.#model.volumes[source].name : anonymous(target),
        target,
        writable: !read_only,
      })),
    };
  }
}
