// When crashes make a loop, and when a loop is the last deploy's fault. No I/O.
import { WATCH_S } from "../../../bundle/manifest.ts";
import type { Assigned } from "../state/journal.ts";
import type { Release } from "../state/release-record.ts";
import type { Exit, Watch, WatchedDeploy } from "../state/watch.ts";
import { withDependencies } from "../steps/dependencies.ts";

const CRASHES = 3;
const WINDOW_MS = 600_000;
/** How an exit was seen to end stands for the unseen ones after it for this long. */
const EVIDENCE_MS = 2 * WINDOW_MS;
const MOST_KEPT = 10;

/** A clock that was set back leaves some in the future. */
const within = (ms: number, now: number) => (exit: Exit) => Math.abs(now - exit.at) < ms;

function byService(exits: readonly Exit[]): [string, Exit[]][] {
  const services = [...new Set(exits.map(({ service }) => service))].sort();
  return services.map((name) => [name, exits.filter(({ service }) => service === name)]);
}

/** Oldest first. Of each kind some are kept, so that no flood of one pushes the others out. */
export function keptExits(exits: readonly Exit[], now: number): Exit[] {
  const kindOf = ({ service, code }: Exit): string => `${service} ${code === null ? "unseen" : code === 0}`;
  const recent = exits.filter(within(EVIDENCE_MS, now)).sort((a, b) => a.at - b.at);
  return recent.filter(
    (exit, at) => recent.slice(at).filter((one) => kindOf(one) === kindOf(exit)).length <= MOST_KEPT,
  );
}

/** An exit that nobody saw counts only beside crashes that were seen, and never beside an exit with 0. */
function crashesAmong(own: readonly Exit[], now: number): Exit[] {
  const seen = own.filter(within(EVIDENCE_MS, now)).filter(({ code }) => code !== null);
  const unseenCount = seen.length > 0 && seen.every(({ code }) => code !== 0);
  return own.filter(within(WINDOW_MS, now)).filter(({ code }) => (code === null ? unseenCount : code !== 0));
}

/** The services that restart often, with no recent word on why. By `nextByMs` the next exit should have come. */
export function unexplainedRestarts({ exits }: Watch, now: number): { service: string; nextByMs: number }[] {
  return byService(exits.filter(within(WINDOW_MS, now))).flatMap(([service, own]) => {
    if (own.length < CRASHES || own.some(({ code }) => code !== null)) return [];
    const [firstMs, lastMs] = [own[0]?.at ?? 0, own.at(-1)?.at ?? 0];
    return { service, nextByMs: lastMs + (1.25 * (lastMs - firstMs)) / (own.length - 1) + 5000 };
  });
}

export interface CrashLoops {
  readonly services: readonly string[];
  /** It does not change with time alone. */
  readonly fact: string;
  /** Why the release is not rolled back, where someone might expect that. */
  readonly whyLeft: string;
  /** The release to go back to, if the last deploy is to blame and can be undone. */
  readonly back: Assigned | undefined;
  /** Without another crash, one of them is over then. */
  readonly endsInMs: number;
}

export interface Circumstances {
  readonly release: Release;
  /** The services that have run to their end. */
  readonly finished: readonly string[];
  /** The services that are not as they should be at this moment. */
  readonly ailing: readonly string[];
  readonly now: number;
}

/** Three crashes of one service within ten minutes. */
export function crashLoops({ exits, deploy }: Watch, circumstances: Circumstances): CrashLoops | undefined {
  const { release, now } = circumstances;
  const loops = byService(exits)
    .map(([service, own]) => ({ service, own, crashes: crashesAmong(own, now) }))
    .filter(({ service, crashes }) => crashes.length >= CRASHES && Object.hasOwn(release.services, service));
  if (loops.length === 0) return undefined;
  const services = loops.map(({ service }) => service);
  const ailing = [...circumstances.ailing, ...services];
  const doubts = loops.map(({ service, crashes }) => deploy && doubtOf(service, crashes, deploy, { release, ailing }));
  const obstacle = deploy && obstacleOf(deploy, circumstances);
  const isBlamed = deploy !== undefined && doubts.includes(undefined);
  const why = obstacle ?? (isBlamed ? undefined : doubts[0]);
  const facts = loops.map(({ service, own }) => {
    const { code, oom } = own.findLast((exit) => exit.code) ?? {};
    return `${service} keeps crashing, at least ${CRASHES} times in ten minutes, last with exit code ${code}${oom ? ", out of memory" : ""}.`;
  });
  return {
    services,
    fact: facts.join(" "),
    whyLeft: why ? `The release is not rolled back: ${why}.` : "",
    back: isBlamed && !obstacle && typeof deploy.back === "object" ? deploy.back : undefined,
    endsInMs: Math.min(...loops.map(({ crashes }) => (crashes.at(-CRASHES)?.at ?? 0) + WINDOW_MS - now)),
  };
}

/** Why the deploy may not be what makes this service crash. */
function doubtOf(
  service: string,
  crashes: readonly Exit[],
  { at, changed }: WatchedDeploy,
  { release, ailing }: Pick<Circumstances, "release" | "ailing">,
): string | undefined {
  const watchS = release.manifest.watch_s ?? WATCH_S;
  const isLate = ([first]: readonly Exit[]): boolean => watchS === 0 || (first?.at ?? 0) - at > watchS * 1000;
  const ill = withDependencies(release, [service]).find((name) => name !== service && ailing.includes(name));
  const own = crashes.filter(({ excused }) => !excused);
  if (isLate(own.length > 0 ? own : crashes)) return `these crashes came more than ${watchS} s after its deploy`;
  if (!changed.includes(service)) return `its deploy did not change ${service}`;
  if (ill) return `${service} depends on ${ill}, which is not healthy`;
  return own.length < CRASHES
    ? `${service} crashed while the engine or what it depends on was ill or starting`
    : undefined;
}

const NO_WAY_BACK = {
  first: "no healthy release came before it",
  return: "it is itself a return to an earlier release",
  lockstep: "its nodes switched in lockstep, so only `tugd rollback` takes them back, together",
};

function obstacleOf(deploy: WatchedDeploy, { release, finished }: Circumstances): string | undefined {
  if (typeof deploy.back === "string") return NO_WAY_BACK[deploy.back];
  const oneWay = oneWayOf(deploy, finished);
  if (oneWay) return `${oneWay}, so the old code may not understand the data; \`tugd rollback\` goes back all the same`;
  return release.manifest.auto_rollback ? undefined : "auto_rollback is false";
}

/** What the deploy did that going back would not undo. A migration may be any service that runs to its end. */
export function oneWayOf(deploy: WatchedDeploy | undefined, finished: readonly string[]): string | undefined {
  if (!deploy || deploy.back === "first") return undefined;
  const job = deploy.changed.find((service) => finished.includes(service));
  if (job) return `it ran the job ${job}`;
  return deploy.new_image && `it changed the image of ${deploy.new_image}, which has data`;
}
