import { type Failure, isFailure } from "../core/failure.ts";
import { EXIT } from "../core/failures/policy.ts";
import { shortSha, someOf } from "../core/text.ts";
import type { Difference, ServiceChange } from "../node/stack/dry-run/diff.ts";
import { describeWay } from "../node/stack/swap/ways.ts";
import { type JsonFlag, print, redactor, table } from "./command.ts";

/** What would happen on some nodes. */
export interface Forecast extends Difference {
  readonly nodes: readonly string[];
  readonly runningSha: string | null;
  readonly refusal?: Failure | undefined;
}

export interface Preview {
  readonly stack: string;
  readonly sha: string;
  readonly forecasts: readonly Forecast[];
  /** Of the whole change. */
  readonly refusal?: Failure | undefined;
  readonly notes: readonly string[];
}

const NODES_SHOWN = 20;

/** For `catch`: a failure is a dry run's answer, unless it was stopped or something could not be reached. */
export function asRefusal(error: unknown): Failure {
  if (isFailure(error) && !/_UNAVAILABLE$|^(INTERRUPTED|UNAUTHENTICATED|RATE_LIMITED|USAGE)$/.test(error.code))
    return error;
  throw error;
}

/** Exits as the real command would at the first refusal. */
export function showPreview(flags: JsonFlag, { stack, sha, forecasts, refusal, notes }: Preview): void {
  const first = refusal ?? forecasts.find((forecast) => forecast.refusal)?.refusal;
  const groups = forecasts.map(({ nodes, runningSha, services, notes, refusal }) => ({
    nodes,
    running_sha: runningSha,
    services: services.map(masked),
    notes: notes.map(mask),
    refusal: refusal ? { code: refusal.code, detail: mask(refusal.detail) } : null,
  }));
  const verdict = { ok: !first, code: first?.code ?? null, detail: first ? mask(first.detail) : "" };
  const text = [
    `Dry run of ${stack} ${shortSha(sha)}. Nothing was changed.`,
    ...forecasts.map(describe),
    refusal && refused(refusal),
    notes.join("\n"),
  ];
  print(flags, { ...verdict, dry_run: true, stack, sha, groups, notes }, text.filter(Boolean).join("\n\n"));
  process.exitCode = first?.policy.exitCode ?? EXIT.done;
}

function mask(text: string): string {
  return redactor.redact(text);
}

function masked({ reasons, image, replacement, ...change }: ServiceChange): ServiceChange {
  return {
    ...change,
    reasons: reasons.map(mask),
    image: image && { ...image, reference: mask(image.reference) },
    replacement: replacement && { ...replacement, reason: mask(replacement.reason) },
  };
}

function refused({ code, detail }: Failure): string {
  return `It would be refused. ${code}: ${mask(detail)}`;
}

function describe({ nodes, runningSha, services, notes, refusal }: Forecast): string {
  const where = `${nodes.length > 1 ? `${nodes.length} nodes, ` : ""}${someOf(nodes, NODES_SHOWN)}`;
  const rows = services
    .map(masked)
    .toSorted((a, b) => Number(a.action === "keep") - Number(b.action === "keep"))
    .map(({ service, action, image, reasons }) => [
      service,
      action,
      image ? `${image.step} ${image.reference}` : "-",
      reasons.join("; "),
    ]);
  const lines = [
    rows.length > 0 && table(["SERVICE", "ACTION", "IMAGE", "WHY"], rows),
    ...services.map(({ service, replacement }) => replacement && mask(describeWay(service, replacement))),
    refusal && refused(refusal),
    ...notes.map(mask),
  ];
  const body = lines.filter(Boolean).join("\n").replace(/^/gm, "  ");
  return `On ${where} (${runningSha ? `now on ${shortSha(runningSha)}` : "no release known"})${body.trim() ? `:\n${body}` : "."}`;
}
