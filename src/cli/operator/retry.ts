import { backoffMs } from "../../core/duration.ts";
import { isFailure } from "../../core/failure.ts";
import { systemClock } from "../../platform/clock.ts";
import { commandLog } from "../command.ts";

/** Repeats a read for as long as the hub is away. Gives nothing once `signal` has fired. */
export async function untilAnswered<T>(read: () => Promise<T>, signal: AbortSignal): Promise<T | undefined> {
  for (let attempt = 1; !signal.aborted; attempt++) {
    try {
      return await read();
    } catch (error) {
      if (signal.aborted) break;
      if (!isFailure(error) || !error.temporary) throw error;
      if (attempt === 1) commandLog().warn(`${error.message} Trying again.`);
      const pauseMs = error.retryAfterMs ?? backoffMs(attempt, { firstMs: 500, capMs: 5000 }, Math.random);
      await systemClock.sleep(pauseMs, signal).catch(() => undefined);
    }
  }
  return undefined;
}
