import { Failure, toFailure } from "../../../core/failure.ts";
import { VERSION } from "../../../core/version.ts";
import type { Http } from "../../../platform/http/http.ts";
import type { Lock } from "../../../platform/locks.ts";
import type { Supervisor } from "../../../platform/systemd.ts";
import type { Node } from "../../stack/node.ts";
import { lockAgent, openAgent, reopenAgent } from "../agent.ts";
import { openMemory } from "../memory.ts";
import { logFailure } from "../narrate.ts";
import { Daemon } from "./daemon.ts";
import { Listeners } from "./listeners.ts";

/** Long enough for an idle tick that was started by hand. */
const LOCK_WAIT = { tries: 20, everyMs: 250 };

export interface ServiceOptions {
  readonly http: Http;
  readonly supervisor: Supervisor;
  readonly signal: AbortSignal;
  /** Gives one item for each request to reload the config. */
  readonly reloads: AsyncIterable<unknown>;
  /** The node under the config as it now is on disk. */
  reopenNode(): Promise<Node>;
}

/** `tugd agent`: holds the agent lock and runs the daemon until `signal` fires. */
export async function serve(node: Node, options: ServiceOptions): Promise<void> {
  const lock = await awaitLock(node, options.signal);
  try {
    const memory = await openMemory(node);
    if (memory.loadFailure) logFailure(node, memory.loadFailure);
    await runDaemon(new Daemon(await openAgent(node, options.http, memory), options.supervisor), options);
  } finally {
    lock.release();
  }
}

async function runDaemon(daemon: Daemon, options: ServiceOptions): Promise<void> {
  const { config, log } = daemon.agent.node;
  const listeners = new Listeners(() => daemon.agent);
  options.signal.addEventListener("abort", () => daemon.stop());
  if (options.signal.aborted) return;
  try {
    await listeners.follow(config);
    // The requests end in an AbortError when the daemon stops.
    followReloads(daemon, listeners, options).catch(() => undefined);
    log.info(`tugd ${VERSION} started.`, { node_id: config.node_id, env_id: config.env_id });
    await daemon.run();
    log.info("Stopped. Containers are left running.");
  } finally {
    await listeners.close();
  }
}

async function followReloads(daemon: Daemon, listeners: Listeners, options: ServiceOptions): Promise<void> {
  const { log } = daemon.agent.node;
  for await (const _ of options.reloads) {
    try {
      const agent = await reopenAgent(daemon.agent, await options.reopenNode());
      await listeners.follow(agent.node.config);
      daemon.adopt(agent);
      log.info("Reloaded the config.");
    } catch (error) {
      const failure = toFailure(error);
      log.error(`The config was not reloaded, and the old one stays in force. ${failure}`, { code: failure.code });
    }
  }
}

async function awaitLock(node: Node, signal: AbortSignal): Promise<Lock> {
  for (let tries = 0; tries < LOCK_WAIT.tries; tries++) {
    const lock = await lockAgent(node);
    if (lock) return lock;
    await node.clock.sleep(LOCK_WAIT.everyMs, signal);
  }
  throw new Failure("AGENT_BUSY", "A tick or another daemon holds the agent lock.", {
    remedy: "Run either tugd-agent.service or tugd-tick.timer, and only one daemon for a state folder.",
  });
}
