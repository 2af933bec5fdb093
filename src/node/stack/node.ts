import type { Redactor } from "../../core/redactor.ts";
import type { Clock } from "../../platform/clock.ts";
import type { Compose } from "../../platform/compose/compose.ts";
import type { AgentConfig } from "../../platform/config-schema.ts";
import type { Disk } from "../../platform/disk.ts";
import type { Engine } from "../../platform/engine/engine.ts";
import type { Locks } from "../../platform/locks.ts";
import type { Log } from "../../platform/log.ts";
import type { Restic } from "../../platform/restic/restic.ts";
import type { Usage } from "../../protocol/checkin.ts";
import type { Program } from "../upgrade/program.ts";
import type { Admission } from "./gates.ts";

/** This host, as the pipeline sees it. Everything that touches the world is passed in. */
export interface Node {
  readonly config: AgentConfig;
  readonly configFile?: string;
  readonly stateDir: string;
  readonly bootId: string;
  readonly engine: Engine;
  readonly compose: Compose;
  readonly restic: () => Promise<Restic>;
  readonly disk: Disk;
  readonly locks: Locks;
  readonly clock: Clock;
  /** Between 0 and 1, for jitter. */
  readonly random: () => number;
  /** How busy its processors and its memory are. */
  readonly load?: (() => Usage) | undefined;
  readonly log: Log;
  readonly redactor: Redactor;
  readonly admission: Admission;
  /** The tugd that runs. Without it, the node takes no upgrades. */
  readonly program?: Program | undefined;
  /** A layer of an image that a bundle ships, gzipped. Only the agent of a hub can fetch one. */
  readonly fetchLayer?: (sha: string, digest: string, signal: AbortSignal) => Promise<AsyncIterable<Uint8Array>>;
  /** Shows a person what a stack is waiting for. Each text replaces the one before. */
  readonly progress?: ((stack: string, text: string) => void) | undefined;
}
