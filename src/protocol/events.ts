// What the hub's event log can hold. The list in docs/monitoring.md is checked against this one.

/** The worst comes first. */
export const EVENT_LEVELS = ["error", "warn", "info"] as const;
export type EventLevel = (typeof EVENT_LEVELS)[number];

/** Every kind of event, as a noun and what happened to it, with its level. */
export const EVENT_KINDS = {
  // What operators ask of a stack.
  "bundle.uploaded": "info",
  "stack.published": "info",
  "stack.refreshed": "info",
  "stack.rolled_back": "info",
  "stack.down_ordered": "info",
  "stack.up_ordered": "info",
  "stack.frozen": "info",
  "stack.unfrozen": "info",
  "stack.loss_accepted": "warn",
  "stack.withheld": "warn",
  "vars.changed": "info",

  // What nodes tell of a stack.
  "stack.applied": "info",
  "stack.failed": "error",
  "stack.down": "info",
  "stack.healed": "warn",
  "stack.unhealthy": "error",
  "stack.healthy": "info",
  "stack.stopped": "info",
  "stack.started": "info",
  "stack.paused": "info",
  "stack.resumed": "info",
  "stack.released": "info",
  "stack.secrets_pending": "info",

  "rollout.advanced": "info",
  "rollout.round_opened": "info",
  "rollout.cleared": "info",
  "rollout.faulted": "warn",
  "rollout.paused": "info",
  "rollout.resumed": "info",
  "rollout.completed": "info",
  "rollout.halted": "error",
  "rollout.aborted": "warn",
  "rollout.reverted": "info",

  "env.added": "info",
  "node.added": "info",
  "node.labelled": "info",
  "node.revoked": "warn",
  "node.enrolled": "info",
  "node.rebooted": "info",
  "node.offline": "warn",
  "node.online": "info",
  "node.recovered": "info",
  "grant.used": "info",
  "lease.issued": "info",

  "plan.saved": "info",
  "node.listed": "info",
  "node.fenced": "warn",
  "node.unfenced": "info",
  "reservation.recovered": "info",
  "move.begun": "info",
  "move.draining": "info",
  "move.ended": "warn",

  "secret.set": "info",
  "secret.deleted": "info",
  "secret.undeleted": "info",
  "secret.rolled_back": "info",
  "token.created": "info",
  "token.revoked": "info",
  "key.rotated": "warn",
  "backup.taken": "info",
  "restore.started": "warn",
  "restore.accepted": "warn",
} as const satisfies Record<string, EventLevel>;
export type EventKind = keyof typeof EVENT_KINDS;
