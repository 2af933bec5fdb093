import { z } from "zod";
import { Failure } from "../core/failure.ts";
import { ID } from "../core/names.ts";
import { type Directive, directiveSchema, shaSchema, stackNameSchema } from "./checkin.ts";
import { type Seat, seatSchema } from "./rollouts/member.ts";
import { type NodeSpec, nodeSpecSchema } from "./spec.ts";

/** A check-in's reply, as an agent may act on it. */
export interface Reply {
  readonly specs: readonly NodeSpec[];
  /** One for each entry that was left out, so that one bad stack does not hold up the others. */
  readonly faults: readonly Failure[];
  readonly kvMount: string | undefined;
  readonly cursor: string | undefined;
  readonly tasks?: readonly string[] | undefined;
  /** Left unread, for its schema is loaded only when there is one. */
  readonly upgrade?: unknown;
  /** The server knows no specs, and reads no status from a check-in. */
  readonly wantsHeartbeats?: boolean;
}

/** The reply of such a server. */
export interface DocumentedReply extends Omit<Reply, "specs"> {
  readonly directives: readonly Directive[];
  /** Only for a node whose every start needs this hub's reservation. */
  readonly prefetch: readonly Directive[];
  readonly seats: readonly Seat[];
}

/** Each entry can cost a failure, a line of log and a report. */
const entriesSchema = z.array(z.unknown()).max(10_000).nullish();

const envelopeSchema = z.looseObject({
  vault: z.object({ mount: z.string().nullish() }).nullish(),
  specs: entriesSchema,
  stacks: entriesSchema,
  prefetch: entriesSchema,
  lockstep: entriesSchema,
  tasks: z.array(z.string().regex(ID)).max(100).optional().catch(undefined),
  cursor: z.string().nullish().catch(undefined),
});
type Envelope = z.infer<typeof envelopeSchema>;

function readEnvelope(json: unknown): Envelope {
  const envelope = envelopeSchema.safeParse(json);
  if (envelope.success) return envelope.data;
  const field = envelope.error.issues[0]?.path.join(".");
  throw bad(field ? `The check-in's reply has an unusable \`${field}\`.` : "The check-in's reply is no JSON object.");
}

function countMentions(names: readonly (string | undefined)[]): Map<string | undefined, number> {
  const mentions = new Map<string | undefined, number>();
  for (const name of names) mentions.set(name, (mentions.get(name) ?? 0) + 1);
  return mentions;
}

/** `undefined` for the reply of a server that knows no specs. */
export function readSpecsReply(json: unknown): Reply | undefined {
  const { specs: entries, vault, cursor, tasks, upgrade } = readEnvelope(json);
  if (!entries) return undefined;
  const names = entries.map((entry) => nameOf(entry, "stack"));
  const mentions = countMentions(names);
  const read = entries.map((entry, index) => readSpec(entry, names[index], mentions.get(names[index]) ?? 0));
  return {
    specs: read.filter((item): item is NodeSpec => !(item instanceof Failure)),
    faults: read.filter((item) => item instanceof Failure),
    kvMount: vault?.mount || undefined,
    cursor: cursor ?? undefined,
    tasks,
    upgrade,
  };
}

function readSpec(entry: unknown, name: string | undefined, mentions: number): NodeSpec | Failure {
  if (name === undefined || mentions > 1) return faultOf(name, "comes more than once");
  const { data: spec, error } = nodeSpecSchema.safeParse(entry);
  if (!spec) return faultOf(name, `has an unusable \`${String(error.issues[0]?.path[0])}\``);
  const revision = spec.revision === "absent" ? null : spec.revision;
  if (revision && !isHttp(revision.bundle_url)) return faultOf(name, "has no HTTP(S) `bundle_url`");
  const isAstray = spec.holds.some((hold) => hold.kind === "lockstep" && !hold.witness && hold.sha !== revision?.sha);
  return isAstray ? faultOf(name, "has a revision that is not its rollout's") : spec;
}

/** `soleStack` names the stack of a server that knows one per node and answers with its fields at top level. */
export function readCheckinReply(json: unknown, soleStack: string | undefined): DocumentedReply {
  const body = readEnvelope(json);
  const entries = body.stacks ?? topLevelEntry(body, soleStack);
  const mentions = countMentions(entries.map((entry) => nameOf(entry)));
  const read = entries.map((entry) => readDirective(entry, mentions.get(nameOf(entry)) ?? 0));
  const prefetch = (body.prefetch ?? []).map((entry) => readDirective(entry, 1));
  const seats = (body.lockstep ?? []).map(readSeat);
  return {
    directives: read.filter((item): item is Directive => !(item instanceof Failure)),
    prefetch: prefetch.filter((item): item is Directive => !(item instanceof Failure)),
    seats: seats.filter((item): item is Seat => !(item instanceof Failure)),
    faults: [...read, ...prefetch, ...seats].filter((item) => item instanceof Failure),
    kvMount: body.vault?.mount || undefined,
    cursor: body.cursor ?? undefined,
  };
}

function topLevelEntry(body: Envelope, soleStack: string | undefined): unknown[] {
  if (body.action === undefined) throw bad("The check-in's reply has neither `stacks` nor `action`.");
  if (soleStack !== undefined) return [{ ...body, name: soleStack }];
  if (body.action === "none") return [];
  throw bad("The server knows one stack per node and does not name it.", "Set `compose_project` in the config.");
}

function nameOf(entry: unknown, field = "name"): string | undefined {
  return stackNameSchema.safeParse((entry as Record<string, unknown> | null)?.[field]).data;
}

function faultOf(name: string | undefined, what: string): Failure {
  return bad(`The check-in's reply ${name ? `for the stack ${name} ${what}` : "has a stack with no valid name"}.`);
}

function isHttp(url: string | null | undefined): boolean {
  return Boolean(url) && /^https?:$/.test(URL.parse(url ?? "", "https://hub.invalid")?.protocol ?? "");
}

function readDirective(entry: unknown, mentions: number): Directive | Failure {
  const name = nameOf(entry);
  const fault = (what: string): Failure => faultOf(name, what);
  if (name === undefined || mentions > 1) return fault("comes more than once");
  const parsed = directiveSchema.safeParse(entry);
  if (!parsed.success) {
    const field = String(parsed.error.issues[0]?.path[0]);
    return fault(field === "action" ? "has an unknown action" : `has an unusable \`${field}\``);
  }
  const { action, desired_sha, bundle_url } = parsed.data;
  if (action !== "apply") return parsed.data;
  const sha = shaSchema.safeParse(desired_sha?.toLowerCase().replace(/^sha256:/, ""));
  if (!sha.success) return fault("says apply with no SHA-256 in `desired_sha`");
  return isHttp(bundle_url)
    ? { ...parsed.data, desired_sha: sha.data }
    : fault("says apply with no HTTP(S) `bundle_url`");
}

function readSeat(entry: unknown): Seat | Failure {
  const seat = seatSchema.safeParse(entry).data;
  if (!seat) return bad("The check-in's reply has an unusable entry in `lockstep`.");
  if (!seat.directive) return seat;
  const directive = readDirective(seat.directive, 1);
  if (directive instanceof Failure) return directive;
  // The gate goes by the seat's stack, so a directive for another would get past it.
  if (directive.name === seat.stack && directive.desired_sha === seat.sha) return { ...seat, directive };
  return bad(`The check-in's reply gives rollout ${seat.operation} a directive that is not its own.`);
}

function bad(fact: string, remedy = "What runs was not touched. Check `hub.url` and the server's version."): Failure {
  return new Failure("BAD_CHECKIN", fact, { remedy });
}
