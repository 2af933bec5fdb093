import { EXIT, type FailurePolicy, mendable, misconfigured, refused, rejected, temporary } from "./policy.ts";

/** The one place that says what each failure means for retries, exit codes and HTTP answers. */
export const failures = {
  // Any command
  USAGE: { retry: "never", exitCode: EXIT.usage },
  INPUT_INVALID: { ...refused, httpStatus: 422 },
  CONFIG_INVALID: misconfigured,
  CANCELLED: refused,
  INTERRUPTED: temporary,
  INTERNAL: { ...mendable, httpStatus: 500 },

  // The node's files
  DISK_FULL: { ...mendable, httpStatus: 507 },
  DISK_READ_ONLY: mendable,
  FILE_ACCESS: mendable,
  STATE_DAMAGED: mendable,
  STATE_TOO_NEW: misconfigured,
  FAILURE_UNKNOWN: mendable,

  // Refusals
  BUNDLE_SHA_MISMATCH: mendable,
  BUNDLE_ENV_MISMATCH: rejected,
  BUNDLE_RENDERER: rejected,
  BUNDLE_INVALID: mendable,
  BUNDLE_PATH: rejected,
  FILE_NOT_PACKED: refused,
  BUNDLE_UNSIGNED: mendable,
  MANIFEST_INVALID: rejected,
  MANIFEST_PATH: rejected,
  COMPOSE_INVALID: mendable,
  ENV_INCOMPLETE: mendable,
  SECRET_MISSING: mendable,
  PRIVILEGED_REFUSED: mendable,
  REACH_REFUSED: mendable,
  ROLLBACK_REFUSED: { ...rejected, httpStatus: 409 },
  DISK_INSUFFICIENT: mendable,
  DOCKER_MISSING: mendable,
  DATA_MISSING: mendable,
  DATA_MOVED: { ...mendable, httpStatus: 409 },
  DATA_CONFLICT: mendable,
  CHANGE_BLOCKED: mendable,
  STACK_NOT_OWNED: mendable,

  // Deploys
  STACK_UNKNOWN: { ...refused, httpStatus: 404 },
  STACK_BUSY: temporary,
  STACK_PAUSED: refused,
  CONTAINER_STOPPED: temporary,
  ENGINE_UNAVAILABLE: temporary,
  PULL_FAILED: temporary,
  IMAGE_PENDING: temporary,
  EXTERNAL_MISSING: temporary,
  WINDOW_CLOSED: temporary,
  NEED_PENDING: temporary,
  IMAGE_NOT_FOUND: rejected,
  BUILD_FAILED: rejected,
  JOB_FAILED: rejected,
  START_FAILED: rejected,
  UNHEALTHY: rejected,
  CRASH_LOOP: rejected,
  RESTORE_FAILED: rejected,
  DOWN_FAILED: mendable,
  SNAPSHOT_FAILED: mendable,
  DATA_RESTORE_FAILED: mendable,
  // A restore that is tried again days later would replace newer data.
  BACKUP_FAILED: rejected,
  BACKUP_NOT_PROVEN: refused,
  RESTIC_MISSING: rejected,
  TRANSFER_FAILED: temporary,

  // The agent's dealings with hub and vault
  AGENT_NOT_ENROLLED: refused,
  AGENT_UNAUTHENTICATED: { ...refused, httpStatus: 401 },
  AGENT_ENV_MISMATCH: { ...misconfigured, httpStatus: 403 },
  AGENT_BUSY: temporary,
  NODE_PENDING: { ...temporary, httpStatus: 409 },
  INSTALL_FAILED: refused,
  BAD_CHECKIN: mendable,
  HUB_REFUSED: mendable,
  HUB_UNAVAILABLE: { ...temporary, httpStatus: 503 },
  VAULT_UNAVAILABLE: { ...temporary, httpStatus: 503 },
  PROVIDER_UNAVAILABLE: { ...temporary, httpStatus: 503 },
  RATE_LIMITED: { ...temporary, httpStatus: 429 },
  CLOCK_WRONG: temporary,

  // The hub's answers
  UNAUTHENTICATED: { ...refused, httpStatus: 401 },
  FORBIDDEN: { ...refused, httpStatus: 403 },
  NOT_FOUND: { ...refused, httpStatus: 404 },
  CONFLICT: { ...refused, httpStatus: 409 },
  TOO_LARGE: { ...refused, httpStatus: 413 },
  STACK_NEEDED: { ...refused, exitCode: EXIT.usage, httpStatus: 409 },
  STALE: { ...refused, httpStatus: 409 },
  STACK_FROZEN: { ...refused, httpStatus: 409 },
  AGENT_TOO_OLD: { ...refused, httpStatus: 409 },
  NODE_UNAVAILABLE: { ...temporary, httpStatus: 409 },
  DEPLOY_FAILED: refused,
  CHECK_FAILED: refused,
  WAIT_TIMEOUT: temporary,
  NOTIFY_FAILED: mendable,

  // The fleet in Git
  FLEET_INVALID: { ...refused, httpStatus: 422 },
  SOURCE_INVALID: { ...refused, httpStatus: 422 },
  SOURCE_UNAVAILABLE: temporary,

  // Placement
  PLAN_INVALID: { ...refused, httpStatus: 422 },
  PLACEMENT_REFUSED: { ...mendable, httpStatus: 409 },
  PLACEMENT_BLOCKED: { ...temporary, httpStatus: 409 },
  PLACEMENT_UNAVAILABLE: temporary,

  // Rollouts
  ROLLOUT_FENCED: { ...temporary, httpStatus: 409 },
  ROLLOUT_FAILED: refused,
  AUTHORITY_DAMAGED: { ...refused, httpStatus: 503 },

  // Upgrades
  UPGRADE_REFUSED: refused,
  UPGRADE_FAILED: refused,
  UPGRADE_PENDING: temporary,

  // Handoff
  HANDOFF_REFUSED: refused,
} as const satisfies Record<string, FailurePolicy>;

export type FailureCode = keyof typeof failures;

export function isFailureCode(text: unknown): text is FailureCode {
  return typeof text === "string" && Object.hasOwn(failures, text);
}
