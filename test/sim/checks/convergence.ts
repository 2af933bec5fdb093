import { Secret } from "../../../src/core/secret.ts";
import { appliedRelease } from "../../../src/node/stack/state/journal.ts";
import { stackPaths } from "../../../src/node/stack/state/paths.ts";
import { validityOf } from "../../../src/platform/vault/tokens.ts";
import type { NodeStackView } from "../../../src/protocol/fleet.ts";
import { isUp } from "../host/dockerd.ts";
import { type Host, STATE_DIR } from "../host/host.ts";
import { wallMs } from "../kernel/process.ts";
import { Violation } from "../kernel/world.ts";
import { type Operator, PLAN } from "../operator.ts";
import { isSound, STACKS, type Version, versionOf } from "../stacks.ts";
import { servingOn } from "./reports.ts";

/** A grant from less far ahead becomes valid while the fleet settles. */
const MISDATED_MS = 60_000;
const LOOK_EVERY_MS = 6000;
/** So long are the clocks left alone. After that, each look skips ahead, past backoffs and the spacing of leases. */
const PATIENCE_MS = 90_000;
const SKIP_MS = 10 * 60_000;
/** Time for every node to check in after a skip. */
const CATCH_UP_MS = 25_000;
/** Beyond the longest wait that tugd sets itself, which is the hour that counts repairs and leases. */
const LIMIT_MS = 80 * 60_000;

/** With the faults over, the fleet comes to rest, the hub tells the truth about it, and a new publish reaches all. */
export async function converge(operator: Operator) {
  await replaceMisdatedGrants(operator);
  await until(operator, () => unrest(operator));
  await operator.ensurePlaced();
  const owner = (await operator.owner()) ?? "a";
  const wanted: [Host, Version][] = [];
  for (const stack of STACKS) {
    const version = await operator.publish(stack, "good");
    if (!version) throw new Violation("convergence", `The last publish of ${stack} was refused.`);
    for (const host of operator.fleet.hosts) if (stack === "web" || host.name === owner) wanted.push([host, version]);
  }
  await until(operator, async () => {
    const behind = wanted.find(([host, version]) => servingOn(host, version.stack) !== version);
    return behind ? `${behind[0].name} does not run ${behind[1].name}` : unrest(operator);
  });
}

/** A grant that a hub dated by a wrong clock must be refused. The operator does what the node's error says. */
async function replaceMisdatedGrants(operator: Operator) {
  for (const host of operator.fleet.hosts) {
    const grant = host.files.text(`${STATE_DIR}/bootstrap.jwt`);
    if (!grant) continue;
    const { fromMs, untilMs } = validityOf(new Secret(grant.trim()));
    if (fromMs <= wallMs(host) + MISDATED_MS && untilMs > wallMs(host)) continue;
    while (!(await operator.enrol(host))) await operator.fleet.world.scheduler.sleep(LOOK_EVERY_MS);
  }
}

async function until({ fleet }: Operator, lack: () => Promise<string | undefined>) {
  const { world } = fleet;
  const beganMs = world.nowMs;
  for (let skippedMs = 0; ; ) {
    await world.scheduler.sleep(LOOK_EVERY_MS);
    const found = await lack();
    if (!found) return;
    world.trace("checks", `not at rest: ${found}`);
    if (skippedMs > LIMIT_MS) throw new Violation("convergence", `${found}.`);
    if (world.nowMs - beganMs < PATIENCE_MS) continue;
    for (const machine of fleet.machines) machine.skewMs += SKIP_MS;
    skippedMs += SKIP_MS;
    await world.scheduler.sleep(CATCH_UP_MS);
  }
}

async function unrest(operator: Operator) {
  const { hosts } = operator.fleet;
  const left = hosts.flatMap((host) => STACKS.map((stack) => leftOver(host, stack))).find(Boolean);
  if (left) return left;
  const fleet = await operator.call("GET", "/v1/fleet");
  if (!fleet) return "no hub answers";
  const away = fleet.nodes.find(({ state }) => state !== "online");
  if (away) return `${away.node_id} is ${away.state}`;
  const untrue = fleet.stacks.map((view) => mismatch(operator.fleet.host(view.node_id), view)).find(Boolean);
  return untrue ?? unfinished(operator);
}

function leftOver(host: Host, stack: string) {
  const journal = host.journal(stack);
  const where = `${stack} on ${host.name}`;
  if (journal?.intent || journal?.held) return `${where} has ${journal.intent ? "an intent" : "a held release"}`;
  if (host.files.find(stackPaths(STATE_DIR, stack).staging)) return `${where} has staged files`;
  const applied = journal && versionOf(appliedRelease(journal)?.sha);
  if (applied && isSound(applied) && servingOn(host, stack) !== applied) return `${where} does not run ${applied.name}`;
  return !journal?.current && host.dockerd.of(stack).some(isUp) ? `${where} runs with no release` : undefined;
}

function mismatch(host: Host, { stack, state, action, desired_sha, generation, detail }: NodeStackView) {
  const serving = servingOn(host, stack);
  const journal = host.journal(stack);
  const succeeded = serving && isSound(serving) && appliedRelease(journal)?.generation === generation;
  const settled =
    state === "healthy"
      ? serving?.sha === desired_sha
      : state === "down"
        ? host.dockerd.of(stack).length === 0
        : state === "local" || (state === "failed" && action !== "down" && !succeeded);
  return settled ? undefined : `${stack} on ${host.name} is ${state} (${detail}), and runs ${serving?.name}`;
}

async function unfinished(operator: Operator) {
  const [work, listed] = [await operator.call("GET", `${PLAN}/work`), await operator.call("GET", "/v1/rollouts")];
  if (!work || !listed) return "no hub answers";
  const moves = work.moves.filter(({ phase }) => phase !== "failed");
  const [kind, items] = Object.entries<unknown[]>({ ...work, moves }).find(([, list]) => list.length > 0) ?? [];
  if (kind) return `the hub still has ${kind}: ${JSON.stringify(items)}`;
  for (const { id, kind, ended_at, detail } of listed.rollouts) {
    if (ended_at === null) return `rollout ${id} is open: ${detail}`;
    const audit = kind === "lockstep" ? await operator.call("GET", `/v1/rollouts/${id}/audit`) : { ok: true };
    if (!audit?.ok) return `rollout ${id} fails its audit: ${audit?.problem}`;
  }
}
