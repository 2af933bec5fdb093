import type { CommandModule } from "./command.ts";

export interface CommandEntry {
  readonly summary: string;
  readonly load: () => Promise<CommandModule>;
}

// `tugd hub` is not here: it is bundled apart, so that no node loads the hub's code (see hub-entry.ts).

const node: Record<string, CommandEntry> = {
  enroll: { summary: "Make this host a node, from a join string on stdin", load: () => import("./node/enroll.ts") },
  tick: { summary: "Check in once, and bring every stack in line", load: () => import("./node/tick.ts") },
  agent: { summary: "Run as a daemon: deploy and repair at once", load: () => import("./node/agent.ts") },
  apply: { summary: "Deploy a Compose folder on this host, with no hub", load: () => import("./node/apply.ts") },
  remove: { summary: "Take a stack down on this host", load: () => import("./node/remove.ts") },
  "accept-loss": {
    summary: "Let a stack start without data that it had, once",
    load: () => import("./node/accept-loss.ts"),
  },
  adopt: { summary: "Take over a project that already runs here", load: () => import("./handoff/adopt.ts") },
  endpoint: { summary: "Tell the placement authority what runs here", load: () => import("./node/endpoint.ts") },
  judge: {
    summary: "Put a new version on trial; tugd-upgrade.service runs it",
    load: () => import("./upgrade/judge.ts"),
  },
};

const author: Record<string, CommandEntry> = {
  init: { summary: "Write tugd.yaml for a Compose project", load: () => import("./author/init.ts") },
  check: { summary: "Say whether a node would refuse a stack's folder", load: () => import("./author/check.ts") },
  pack: { summary: "Pack a stack's folder into a bundle", load: () => import("./author/pack.ts") },
  "with-secrets": {
    summary: "Run Compose here with the secrets that init moved out",
    load: () => import("./author/with-secrets.ts"),
  },
  keygen: { summary: "Make a key for signing upgrades or bundles", load: () => import("./author/keygen.ts") },
};

const running: Record<string, CommandEntry> = {
  status: { summary: "Show how each stack stands now", load: () => import("./node/status.ts") },
  logs: { summary: "Show what a stack's containers wrote, and what tugd did", load: () => import("./node/logs.ts") },
  top: { summary: "Show CPU, memory, disk and restarts", load: () => import("./tasks/top.ts") },
  restart: { summary: "Restart a stack's services, node by node", load: () => import("./tasks/restart.ts") },
  exec: { summary: "Run a command in a service's container", load: () => import("./tasks/exec.ts") },
  run: {
    summary: "Run a command in a new container of a service",
    load: async () => ({ define: (await import("./tasks/exec.ts")).defineRun }),
  },
  snapshot: {
    summary: "Take, list, restore and delete snapshots of a stack's data",
    load: () => import("./snapshots/snapshot.ts"),
  },
  pause: { summary: "Keep the agent's hands off a stack", load: () => import("./node/pause.ts") },
  resume: {
    summary: "Let the agent look after a paused stack again",
    load: async () => ({ define: (await import("./node/pause.ts")).defineResume }),
  },
  backup: { summary: "Take, prove and restore a stack's backups", load: () => import("./backup/backup.ts") },
  doctor: { summary: "Check all that a node needs, with remedies", load: () => import("./node/doctor.ts") },
};

const stackOrders = () => import("./operator/stack-orders.ts");

const logins = () => import("./login/login.ts");

const operator: Record<string, CommandEntry> = {
  login: { summary: "Sign in to a hub, or save a token for it", load: async () => (await logins()).login },
  env: { summary: "Create, list and remove environments", load: () => import("./operator/env.ts") },
  node: { summary: "Add, list and retire nodes", load: () => import("./operator/node.ts") },
  token: { summary: "Make and revoke operators' tokens", load: () => import("./operator/token.ts") },
  "sign-in": { summary: "Let people sign in with OpenID Connect", load: () => import("./login/sign-in.ts") },
  session: { summary: "List and revoke people's sessions", load: () => import("./login/session.ts") },
  var: { summary: "Set the values of bundles' vars", load: () => import("./operator/var.ts") },
  publish: { summary: "Have nodes run a stack's folder", load: () => import("./operator/publish.ts") },
  sync: { summary: "Bring the fleet in line with a fleet.yaml", load: () => import("./sync/sync.ts") },
  export: { summary: "Write the fleet.yaml for what runs now", load: () => import("./sync/export.ts") },
  source: { summary: "Have the hub follow a Git repository", load: () => import("./sync/source.ts") },
  promote: { summary: "Deploy what is healthy in another environment", load: () => import("./sync/promote.ts") },
  rollback: { summary: "Return a stack to an earlier release", load: () => import("./operator/rollback.ts") },
  refresh: { summary: "Roll out rotated secrets, or newer images", load: async () => (await stackOrders()).refresh },
  down: { summary: "Take a stack down", load: async () => (await stackOrders()).down },
  up: { summary: "Bring a stack back after `down`", load: async () => (await stackOrders()).up },
  move: { summary: "Move a stack and its data to another node", load: () => import("./operator/move.ts") },
  freeze: { summary: "Block changes to a stack", load: async () => (await stackOrders()).freeze },
  unfreeze: { summary: "Allow changes to a stack again", load: async () => (await stackOrders()).unfreeze },
  fleet: { summary: "Show what runs where, trouble first", load: () => import("./operator/fleet.ts") },
  outdated: { summary: "List the images whose tags have moved", load: () => import("./operator/outdated.ts") },
  stack: { summary: "List the stacks", load: () => import("./operator/stack.ts") },
  history: { summary: "Show who changed a stack, and how it went", load: () => import("./operator/history.ts") },
  events: { summary: "Show the event log", load: () => import("./operator/events.ts") },
  notify: { summary: "Be told of trouble, by chat, mail or webhook", load: () => import("./operator/notify.ts") },
  secret: { summary: "Set, list and delete secrets", load: () => import("./operator/secret.ts") },
  placement: { summary: "Say where stacks may run, and move them", load: () => import("./placement/placement.ts") },
  rollout: { summary: "Watch, steer and audit rollouts", load: () => import("./rollout/rollout.ts") },
  handoff: {
    summary: "Give a stack back, or move one to and from Terraform",
    load: () => import("./handoff/handoff.ts"),
  },
};

const own: Record<string, CommandEntry> = {
  whoami: { summary: "Show which hub and token commands use", load: async () => (await logins()).whoami },
  context: { summary: "List your logins, and choose one", load: async () => (await logins()).context },
  logout: { summary: "Forget a login, and end its session", load: async () => (await logins()).logout },
  completion: {
    summary: "Print the completions for bash, zsh or fish",
    load: async () => (await import("./about.ts")).completion,
  },
  version: {
    summary: "Print this tugd's version",
    load: async () => (await import("./about.ts")).version,
  },
};

/** Every command, under the heading that `tugd --help` gives it. */
export const commandGroups: Record<string, Record<string, CommandEntry>> = {
  "For an operator:": operator,
  "On the nodes of --env, or else on this host:": running,
  "For a stack's author:": author,
  "On a node:": node,
  "On this machine:": own,
};

/** What other tools call a command. The nearest spelling would be the wrong one: for `deploy`, it is `apply`. */
export const OTHER_NAMES: ReadonlyMap<string, string> = new Map([
  ["deploy", "publish"],
  ["push", "publish"],
  ["sso", "sign-in"],
  ["oidc", "sign-in"],
  ["ps", "fleet"],
  ["stacks", "stack list"],
  ["stop", "down"],
  ["start", "up"],
]);
