import { randomUUID } from "node:crypto";
import { Failure, isFailure } from "../../../core/failure.ts";
import { failures } from "../../../core/failures/table.ts";
import { INSTALLATION_PROTOCOL_VERSION } from "../../../protocol/rollouts/log.ts";
import type { Seat } from "../../../protocol/rollouts/member.ts";
import type { SwitchGate } from "../../stack/gates.ts";
import { longestStartMs } from "../../stack/health/longest-start.ts";
import { usableRelease } from "../../stack/prepare/stage/retained.ts";
import type { LockedStack, Stack } from "../../stack/stack.ts";
import { type Installation, readInstallations, writeInstallation } from "../../stack/state/installations.ts";
import { appliedRelease } from "../../stack/state/journal.ts";
import type { RolloutAuthority } from "./authority.ts";

/** This node's part in one operation. Every function here needs the stack lock. */
export interface Member {
  readonly seat: Seat;
  readonly authority: RolloutAuthority;
}

/** What the pipeline asks once it really holds the release, and again just before it promotes. */
export function gateOf(stack: Stack, member: Member): SwitchGate {
  return {
    cleared: async (release, signal) =>
      (await certify(stack, member, release.id, signal)) && member.seat.stage === "switch",
    async confirm(release, signal) {
      const { operation, round } = member.seat;
      const own = (await runtimeOf(stack, member.seat, release.id)).find(({ receipt }) => receipt.round === round);
      if (!own)
        throw new Failure("ROLLOUT_FENCED", `This boot has no receipt in round ${round} of rollout ${operation}.`);
      const startS = (await longestStartMs(stack, release)) / 1000;
      const { sequence } = await member.authority.confirm(own.receipt, startS, signal);
      stack.log.info(`Rollout ${operation} has confirmed its clearance (sequence ${sequence}).`);
    },
  };
}

/** The duties that the pipeline never comes to: a witness's, those after the switch, and owning up to a loss. */
export async function attend(stack: LockedStack, member: Member, signal: AbortSignal): Promise<void> {
  const { seat } = member;
  if (!seat.directive) return void (await certify(stack, member, null, signal));
  const { held, attempt } = stack.journal;
  const candidates = [appliedRelease(stack.journal), held];
  const mine = candidates.find(
    (release) => release?.sha === seat.sha && release.generation === seat.directive?.generation,
  );
  const release = mine && (await usableRelease(stack, mine.release));
  if (release && mine !== held) await certify(stack, member, release.id, signal);
  // A release that was dropped because it failed is told of by its report.
  const failed = attempt?.sha === seat.sha && failures[attempt.failure.code].retry === "republish";
  // Said now, because staging it again may take long or fail.
  if (!release && !failed && seat.boot_id === stack.node.bootId) await disown(stack, member, signal);
}

/** True once the hub has this round's receipt for `release`. */
async function certify(stack: Stack, member: Member, release: string | null, signal: AbortSignal): Promise<boolean> {
  const { seat, authority } = member;
  const { node, paths, log } = stack;
  // The hub has seen the new boot in the check-in, and will open a recovery round for it.
  if (seat.boot_id !== node.bootId) return false;
  const written = await runtimeOf(stack, seat, release);
  const runtimeId = written[0]?.receipt.runtime_id;
  if (seat.runtime_id && seat.runtime_id !== runtimeId) {
    await disown(stack, member, signal);
    return false;
  }
  const own =
    written.find(({ receipt }) => receipt.round === seat.round) ?? (await install(stack, seat, release, runtimeId));
  if (own.anchor && seat.stage === "switch") return true;
  try {
    const anchor = await authority.certify(own.receipt, signal);
    if (own.anchor) return true;
    await writeInstallation(node.disk, paths, { ...own, anchor });
    log.info(`Certified for round ${seat.round} of rollout ${seat.operation} (sequence ${anchor.sequence}).`);
    return true;
  } catch (error) {
    if (!isFailure(error, "ROLLOUT_FENCED")) throw error;
    log.info(error.message);
    return false;
  }
}

/** The receipts of the runtime that stands for `release` in this boot, one for each round that it has seen. */
async function runtimeOf({ node, paths, log }: Stack, seat: Seat, release: string | null): Promise<Installation[]> {
  const read = (): Promise<Installation[]> =>
    readInstallations(node.disk, paths, seat.operation).catch((error: unknown) => {
      if (!isFailure(error, "STATE_DAMAGED")) throw error;
      // It is set aside now. A runtime with no receipt counts as lost, and a recovery round replaces it.
      log.warn(String(error));
      return read();
    });
  return (await read()).filter((own) => own.release === release && own.receipt.boot_id === node.bootId);
}

async function install(
  { node, paths }: Stack,
  seat: Seat,
  release: string | null,
  runtimeId: string = randomUUID(),
): Promise<Installation> {
  const { operation, round, sha, plan_revision } = seat;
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

async function disown({ log }: Stack, { seat, authority }: Member, signal: AbortSignal): Promise<void> {
  if (!seat.runtime_id) return;
  log.warn(`The release that was certified for rollout ${seat.operation} is no longer held; telling the hub.`);
  await authority.declareLoss(seat.runtime_id, signal);
}
