import { randomUUID } from "node:crypto";
import { Failure, isFailure } from "../../../core/failure.ts";
import { failures } from "../../../core/failures/table.ts";
import { clipped } from "../../../core/text.ts";
import { type Anchor, INSTALLATION_PROTOCOL_VERSION, type Receipt } from "../../../protocol/rollouts/log.ts";
import { lockstepApi } from "../../../protocol/routes/rollouts.ts";
import type { HubLink } from "../../agent/hub-link.ts";
import type { SwitchGate } from "../../stack/gates.ts";
import { longestStartMs } from "../../stack/health/longest-start.ts";
import { usableRelease } from "../../stack/prepare/stage/retained.ts";
import type { LockstepHold, Sources } from "../../stack/spec.ts";
import type { LockedStack, Stack } from "../../stack/stack.ts";
import { type Installation, readInstallations, writeInstallation } from "../../stack/state/installations.ts";
import { appliedRelease } from "../../stack/state/journal.ts";

/** This node's part in one operation. Every function here needs the stack lock. */
interface Member {
  readonly hold: LockstepHold;
  /** Of the spec that has the hold. */
  readonly generation: number | null;
  readonly authority: RolloutAuthority;
}

export function joinRollout(hub: HubLink, hold: LockstepHold, generation: number | null): Sources["rollout"] {
  const member = { hold, generation, authority: rolloutAuthority(hub, hold.operation) };
  return { certify: (stack, signal) => attend(stack, member, signal), gate: (stack) => gateOf(stack, member) };
}

/** What the deploy asks once it really holds the release, and again just before it promotes. */
function gateOf(stack: Stack, member: Member): SwitchGate {
  return {
    cleared: async (release, signal) =>
      (await certify(stack, member, release.id, signal)) && member.hold.stage === "switch",
    async confirm(release, signal) {
      const { operation, round } = member.hold;
      const own = (await runtimeOf(stack, member.hold, release.id)).find(({ receipt }) => receipt.round === round);
      if (!own)
        throw new Failure("ROLLOUT_FENCED", `This boot has no receipt in round ${round} of rollout ${operation}.`);
      const startS = (await longestStartMs(stack, release)) / 1000;
      const { sequence } = await member.authority.confirm(own.receipt, startS, signal);
      stack.log.info(`Rollout ${operation} has confirmed its clearance (sequence ${sequence}).`);
    },
  };
}

/** The duties that no deploy ever comes to: a witness's, those after the switch, and owning up to a loss. */
async function attend(stack: LockedStack, member: Member, signal: AbortSignal): Promise<void> {
  const { hold } = member;
  if (hold.witness) return void (await certify(stack, member, null, signal));
  const { held, attempt } = stack.journal;
  const candidates = [appliedRelease(stack.journal), held];
  const mine = candidates.find((release) => release?.sha === hold.sha && release.generation === member.generation);
  const release = mine && (await usableRelease(stack, mine.release));
  if (release && mine !== held) await certify(stack, member, release.id, signal);
  // A release that was dropped because it failed is told of by its report.
  const failed = attempt?.sha === hold.sha && failures[attempt.failure.code].retry === "republish";
  // Said now, because staging it again may take long or fail.
  if (!release && !failed && hold.boot_id === stack.node.bootId) await disown(stack, member, signal);
}

/** True once the hub has this round's receipt for `release`. */
async function certify(stack: Stack, member: Member, release: string | null, signal: AbortSignal): Promise<boolean> {
  const { hold, authority } = member;
  const { node, paths, log } = stack;
  // The hub has seen the new boot in the check-in, and will open a recovery round for it.
  if (hold.boot_id !== node.bootId) return false;
  const written = await runtimeOf(stack, hold, release);
  const runtimeId = written[0]?.receipt.runtime_id;
  if (hold.runtime_id && hold.runtime_id !== runtimeId) {
    await disown(stack, member, signal);
    return false;
  }
  const own =
    written.find(({ receipt }) => receipt.round === hold.round) ?? (await install(stack, hold, release, runtimeId));
  if (own.anchor && hold.stage === "switch") return true;
  try {
    const anchor = await authority.certify(own.receipt, signal);
    if (own.anchor) return true;
    await writeInstallation(node.disk, paths, { ...own, anchor });
    log.info(`Certified for round ${hold.round} of rollout ${hold.operation} (sequence ${anchor.sequence}).`);
    return true;
  } catch (error) {
    if (!isFailure(error, "ROLLOUT_FENCED")) throw error;
    log.info(error.message);
    return false;
  }
}

/** The receipts of the runtime that stands for `release` in this boot, one for each round that it has seen. */
async function runtimeOf(
  { node, paths, log }: Stack,
  hold: LockstepHold,
  release: string | null,
): Promise<Installation[]> {
  const read = (): Promise<Installation[]> =>
    readInstallations(node.disk, paths, hold.operation).catch((error: unknown) => {
      if (!isFailure(error, "STATE_DAMAGED")) throw error;
      // It is set aside now. A runtime with no receipt counts as lost, and a recovery round replaces it.
      log.warn(String(error));
      return read();
    });
  return (await read()).filter((own) => own.release === release && own.receipt.boot_id === node.bootId);
}

async function install(
  { node, paths }: Stack,
  hold: LockstepHold,
  release: string | null,
  runtimeId: string = randomUUID(),
): Promise<Installation> {
  const { operation, round, sha, plan_revision } = hold;
  const receipt = {
    operation,
    round,
    node: node.config.node_id ?? "",
    boot_id: node.bootId,
    runtime_id: runtimeId,
    sha,
    plan_revision,
    protocol_version: INSTALLATION_PROTOCOL_VERSION,
  };
  const installation = { receipt, release, written_at: new Date(node.clock.now()).toISOString(), anchor: null };
  await writeInstallation(node.disk, paths, installation);
  return installation;
}

async function disown({ log }: Stack, { hold, authority }: Member, signal: AbortSignal): Promise<void> {
  if (!hold.runtime_id) return;
  log.warn(`The release that was certified for rollout ${hold.operation} is no longer held; telling the hub.`);
  await authority.declareLoss(hold.runtime_id, signal);
}

const MAX_REASON_LENGTH = 1000;

/** A member's line to the rollout authority. A refusal is thrown as ROLLOUT_FENCED. Each call is safe to repeat. */
export interface RolloutAuthority {
  certify(receipt: Receipt, signal: AbortSignal): Promise<Anchor>;
  confirm(receipt: Receipt, startS: number, signal: AbortSignal): Promise<Anchor>;
  declareLoss(runtimeId: string, signal: AbortSignal): Promise<Anchor>;
}

export function rolloutAuthority(hub: HubLink, operation: string): RolloutAuthority {
  const about = { params: { id: operation }, what: `a request for rollout ${operation}`, refusal: fenced };
  return {
    certify: (body, signal) => hub.call(lockstepApi.certify, { ...about, body, signal }),
    confirm: (receipt, start_s, signal) =>
      hub.call(lockstepApi.confirm, { ...about, body: { ...receipt, start_s }, signal }),
    declareLoss: (runtime_id, signal) => hub.call(lockstepApi.declareLoss, { ...about, body: { runtime_id }, signal }),
  };
}

function fenced(reason: string): Failure {
  return new Failure("ROLLOUT_FENCED", clipped(reason, MAX_REASON_LENGTH), {
    remedy: "The release stays held, and the next check-in tells how to go on.",
  });
}
