import type { Fleet } from "../fleet.ts";
import type { Host } from "../host/host.ts";
import type { Message } from "../network.ts";
import { STACKS, versionNamed, versionOf } from "../stacks.ts";

/** A daemon's look at the engine can be this much older than the check-in that follows it, when all stalls. */
const DAEMON_TURN_MS = 45_000;

/** The stack's container that is up and healthy on this host, by the engine's own state. */
export function servingBox({ dockerd }: Host, stack: string) {
  const box = dockerd.of(stack).find(({ service, state }) => service === "app" && state === "running");
  return box && (box.health ?? "healthy") === "healthy" ? box : undefined;
}

export function servingOn(host: Host, stack: string) {
  return versionNamed(servingBox(host, stack)?.environment.VERSION);
}

/** No `applied` or `healthy` for what is not running. A report takes time, so it is held against the time in which it was made. */
export class Reports {
  /** By node and sha: when it last served. */
  readonly #servedMs = new Map<string, number>();
  #serving: string[] = [];
  /** By node and stack. A repair is `open` from its start until the stack serves. */
  readonly #repairs = new Map<string, { open: boolean; served: number; claimed: Set<string> }>();

  constructor(private readonly fleet: Fleet) {}

  /** Call it whenever a container has changed. */
  observe() {
    const { hosts, world } = this.fleet;
    for (const key of this.#serving) this.#servedMs.set(key, world.nowMs);
    this.#serving = hosts.flatMap((host) => STACKS.map((stack) => `${host.name} ${servingOn(host, stack)?.sha}`));
    for (const key of this.#serving) this.#servedMs.set(key, Number.POSITIVE_INFINITY);
    for (const [key, repairs] of this.#repairs) {
      const [node, stack] = key.split(" ");
      if (!repairs.open || !servingOn(this.fleet.host(node), stack)) continue;
      repairs.open = false;
      repairs.served++;
    }
  }

  noteRepairBegun(node: string, stack: string) {
    this.#repairsOf(node, stack).open = true;
    this.observe();
  }

  #repairsOf(node: string, stack: string) {
    const key = `${node} ${stack}`;
    if (!this.#repairs.has(key)) this.#repairs.set(key, { open: false, served: 0, claimed: new Set() });
    return this.#repairs.get(key);
  }

  noteRequest({ from, path, body }: Message) {
    if (path === "/v1/agent/report") this.#noteReport(from, JSON.parse(`${body}`));
    if (path !== "/v1/agent/checkin") return;
    for (const { running, attempt } of JSON.parse(`${body}`).stacks ?? []) {
      if (running?.health === "healthy") this.#require(from, running.sha, this.#observedSinceMs(from), "healthy");
      if (running?.code === "CRASH_LOOP") this.fleet.toldLoops.add(`${from} ${running.sha}`);
      if (attempt?.state === "succeeded" && attempt.sha) this.#require(from, attempt.sha, 0, "applied");
    }
  }

  #noteReport(from: string, { stack, result, sha, work, duration_ms }) {
    const { world } = this.fleet;
    if (work && (result !== "failed" || work === "rollback")) world.count(work);
    if (result !== "applied") return;
    if (work === "heal") {
      // A report that is sent again has the same duration.
      const { claimed, served } = this.#repairsOf(from, stack);
      claimed.add(`${sha} ${duration_ms}`);
      if (claimed.size > served) world.violate("true reports", `${from} reports a repair of ${stack} that failed.`);
    }
    // The report of an event is kept until the hub has it, through crashes too.
    this.#require(from, sha, work ? 0 : this.#observedSinceMs(from), "applied");
  }

  #observedSinceMs(node: string) {
    const { agent, mode } = this.fleet.host(node);
    return Math.max(agent.sinceMs, mode === "timer" ? 0 : this.fleet.world.nowMs - DAEMON_TURN_MS);
  }

  #require(node: string, sha: string, sinceMs: number, claim: string) {
    if ((this.#servedMs.get(`${node} ${sha}`) ?? -1) >= sinceMs) return;
    this.fleet.world.violate(
      "true reports",
      `${node} reports ${versionOf(sha)?.name} as ${claim}, and it is not running.`,
    );
  }
}
