import { ForksPoolWorker, type PoolRunnerInitializer } from "vitest/node";
import { findProgram } from "./components.mjs";

class Worker extends ForksPoolWorker {
  override readonly name = "newer-node";

  /** It forks at once, and has no setting for the program. */
  override start() {
    const own = process.execPath;
    process.execPath = findProgram("node-26") ?? own;
    try {
      return super.start();
    } finally {
      process.execPath = own;
    }
  }
}

/** A pool whose workers run on the simulation's Node, where set-up has installed it. */
export const onNewerNode: PoolRunnerInitializer = {
  name: "newer-node",
  createPoolWorker: (options) => new Worker(options),
};
