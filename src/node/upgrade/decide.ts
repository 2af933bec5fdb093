// What a node does about the version that its hub asks for. It does no I/O, and takes nothing from the hub on trust.
import { isSignatureOf } from "../../bundle/package-signature.ts";
import { Failure } from "../../core/failure.ts";
import { isOlder } from "../../platform/versions.ts";
import { hasEnded, type UpgradeSpec } from "../../protocol/upgrade.ts";
import type { UpgradeProgress } from "../agent/memory.ts";
import type { Program } from "./program.ts";

const DOWNLOAD_PAUSE_MS = 10_000;

export interface Situation {
  readonly program: Pick<Program, "version" | "arch" | "build" | "origin">;
  /** The config's `upgrade_keys`. */
  readonly keys: readonly string[];
  /** The builds that have failed a trial here. */
  readonly failed: readonly string[];
  /** How far it has got with this spec. */
  readonly progress: UpgradeProgress | undefined;
  /** Its folder is verified and on disk. */
  readonly isPrepared: boolean;
  /** What is under way, such as `a step of shop`. */
  readonly busy: string | undefined;
  readonly nowMs: number;
}

export type Decision =
  | { readonly kind: "nothing" | "done" | "download" | "take" }
  | { readonly kind: "wait"; readonly detail: string }
  | { readonly kind: "refuse"; readonly failure: Failure };

export function decide(spec: UpgradeSpec, situation: Situation): Decision {
  const { program, progress, isPrepared, busy, nowMs } = situation;
  if (hasEnded(progress)) return { kind: "nothing" };
  if (program.build === spec.build) return { kind: "done" };
  const failure = refusalOf(spec, situation);
  if (failure) return { kind: "refuse", failure };
  if (!isPrepared) {
    const isTooSoon = progress?.missed && Math.abs(nowMs - progress.missed.at) < DOWNLOAD_PAUSE_MS;
    return { kind: isTooSoon ? "nothing" : "download" };
  }
  const detail = spec.wait?.detail ?? (busy && `Waits for ${busy}.`);
  return detail ? { kind: "wait", detail } : { kind: "take" };
}

function refusalOf(spec: UpgradeSpec, { program, keys, failed }: Situation): Failure | undefined {
  const refused = (fact: string, remedy: string): Failure => new Failure("UPGRADE_REFUSED", fact, { remedy });
  const { version, arch } = spec;
  if (program.origin !== "kit")
    return refused("The install line did not put this tugd here.", "Upgrade it the way that it came.");
  const trusted = spec.signatures.filter((one) => keys.includes(one.public_key) && isSignatureOf(spec, one));
  if (trusted.length === 0) {
    return refused(
      `The package of ${version} is not signed by a key in this node's \`upgrade_keys\`.`,
      "Sign it with such a key: `tugd node upgrade FILE --sign KEYFILE`.",
    );
  }
  if (arch !== program.arch)
    return refused(`The package is for ${arch}, and this host is ${program.arch}.`, "Sign one for this host too.");
  if (isOlder(version, program.version) && !trusted.some(({ back_from }) => back_from === program.version)) {
    return refused(
      `${version} is older than ${program.version}, and its signature does not allow that.`,
      `To go back, sign it with --back-from ${program.version}.`,
    );
  }
  if (failed.includes(spec.build) && !spec.retry)
    return refused(`This package of ${version} has failed a trial here before.`, "To try it again, add --retry.");
  return undefined;
}
