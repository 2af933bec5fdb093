import { backoffMs } from "../../../core/duration.ts";
import type { Node } from "../../stack/node.ts";

const RETRY = { firstMs: 500, capMs: 10_000 };
/** Health checks fire `exec_*` events all day, and those mean nothing. */
const SIGNIFICANT = /^(start|die|destroy|pause|unpause|health_status)/;

export interface EngineListener {
  onEvent(project: string): void;
  /** Events may have been missed. */
  onReconnect(): void;
}

/** Follows the engine's events until `signal` fires, across restarts of the engine. */
export async function watchEngine(node: Node, listener: EngineListener, signal: AbortSignal): Promise<void> {
  const { engine, clock, random, log } = node;
  for (let misses = 0; !signal.aborted; misses++) {
    const startedMs = clock.elapsed();
    try {
      const events = await engine.events(undefined, signal);
      if (misses > 0) listener.onReconnect();
      for await (const { project, action } of events) if (SIGNIFICANT.test(action)) listener.onEvent(project);
    } catch (error) {
      // Each stack's status names an engine that is away.
      log.debug(`The engine's events cannot be followed: ${error}`);
    }
    if (clock.elapsed() - startedMs > RETRY.capMs) misses = 0;
    await clock.sleep(backoffMs(misses + 1, RETRY, random), signal).catch(() => undefined);
  }
}
