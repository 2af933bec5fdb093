import { LIMITS } from "../bundle/limits.ts";
import type { Installation } from "../platform/installation.ts";
import type { BackupSchedule } from "./backup/scheduled.ts";
import type { PlacementSettings } from "./placement/settings.ts";
import type { VaultSettings } from "./secrets/settings.ts";

export interface HubSettings {
  /** 0700. Holds `admin.token`, and the database unless there is a `databaseUrl`. */
  readonly dataDir: string;
  /** A `postgres://` URL. */
  readonly databaseUrl?: string | undefined;
  /** Where nodes and operators reach the hub, with no final slash. */
  readonly publicUrl: string;
  /** The PEM certificate that nodes must trust to reach `publicUrl`, unless a public CA vouches for it. */
  readonly caPem?: string | undefined;
  /** Nodes may reach this hub by plain HTTP. */
  readonly insecureHttp?: boolean | undefined;
  readonly vault?: VaultSettings | undefined;
  readonly placement?: PlacementSettings | undefined;
  /** The command that starts tugd. The hub reads the files of a source in a process of their own. */
  readonly program?: readonly string[] | undefined;
  /** If it has a manifest, the hub hands it out as a package. */
  readonly installation?: Installation | undefined;
  readonly backup?: BackupSchedule | undefined;
  readonly limits: Limits;
}

const KIB = 1024;
const MIB = 1024 * KIB;

export const DEFAULT_LIMITS = {
  body_bytes: MIB,
  bundle_bytes: LIMITS.archiveBytes,
  bundle_store_bytes: 20 * 1024 * MIB,
  /** Kept free on a SQLite hub's disk, but never more than an eighth of it. */
  disk_reserve_bytes: 16 * MIB,
  log_tail_bytes: 64 * KIB,
  /** Each node, and each operator's token, may send this many requests at once, and a tenth of it each second. */
  node_requests: 1000,
  operator_requests: 20_000,
  /** Likewise for each address, counting only the requests whose credentials were refused. */
  refused_requests: 2000,
  long_poll_s: 55,
  /** A node that has not been heard for this long is offline. */
  offline_after_s: 180,
  /** How often a stack's registries are asked whether its tags have moved. */
  image_check_s: 86_400,
  /** Of people who are signed in, all together. */
  sessions: 10_000,
  stacks_per_node: 500,
  changes_per_stack: 200,
  bundles_per_stack: 10,
  reports_per_node_stack: 10,
  vars_per_env: 100_000,
  secrets_per_env: 10_000,
  secret_store_bytes: 1024 * MIB,
  /** One commit of a source with its submodules: as fetched, as checked out, and as bundles. */
  source_bytes: 512 * MIB,
  /** To fetch it and to read it. */
  source_s: 300,
  /** Of nodes; as many again of operators and the hub; and as many that are folded into a count. */
  events: 200_000,
};
export type Limits = Readonly<Record<keyof typeof DEFAULT_LIMITS, number>>;
