import { isFailure } from "../../core/failure.ts";
import type { Container } from "../../platform/engine/engine.ts";
import { acceptLoss } from "./data/accept.ts";
import { isDataAsNoted } from "./data/guards/data.ts";
import { pendingLoss } from "./data/losses.ts";
import { noteData } from "./data/observe.ts";
import { plainlyHealthy } from "./health/examine.ts";
import { endWaitingApply, keepIfWaiting, waitingOrder } from "./local-spec.ts";
import { nextStep } from "./next-step.ts";
import type { Node } from "./node.ts";
import { conclude, failedResult, type StepResult } from "./result.ts";
import type { Order, StackResult } from "./spec.ts";
import { type LockedStack, type Stack, stackOf, viewStack, withStack } from "./stack.ts";
import { appliedRelease } from "./state/journal.ts";
import { isPaused } from "./state/pause.ts";
import { type Release, readRelease } from "./state/release-record.ts";
import { cleanUp } from "./steps/clean-up.ts";
import { deploy } from "./steps/deploy.ts";
import { isDown, takeDown } from "./steps/down.ts";
import { recover } from "./steps/finish.ts";
import { healthyResult, repairStack } from "./steps/repair.ts";
import { followRotation, rotationDueInMs } from "./steps/rotation.ts";

/** Long enough to outlast a probe of the lock, too short to hold up a tick. */
const LOCK_WAIT_MS = 1000;

export interface ReconcileOptions {
  /** Stops the work at a safe point; the next turn finishes it. */
  readonly signal: AbortSignal;
  /** Abandons a deploy that has not changed anything yet. */
  readonly supersede?: AbortSignal | undefined;
  /** A recent list of the engine's containers, of any project. */
  readonly containers?: readonly Container[] | undefined;
  /** Keep only the current release and the rollback targets. */
  readonly prune?: boolean | undefined;
  readonly lockWaitMs?: number | undefined;
}

/** One stack's part of a tick. It never throws, and takes the stack lock only when there may be work. */
export async function reconcileStack(
  node: Node,
  name: string,
  order: Order,
  options: ReconcileOptions,
): Promise<StackResult> {
  const beganMs = node.clock.elapsed();
  const about = order.kind === "apply" ? order.target : order.kind === "down" ? { sha: null, ...order } : undefined;
  let seen = stackOf(node, name);
  try {
    const view = await viewStack(node, name).catch((error: unknown) => {
      // Setting a damaged journal aside needs the lock.
      if (!isFailure(error, "STATE_DAMAGED")) throw error;
    });
    seen = view ?? seen;
    const quiet = view && !options.prune && (await glance(view, order, options));
    if (quiet) return await conclude(seen, quiet.turn, { beganMs, containers: quiet.containers });

    const wait = { waitMs: options.lockWaitMs ?? LOCK_WAIT_MS, signal: options.signal };
    return await withStack(node, name, wait, async (stack) => {
      const acted = await act(stack, order, options).catch((error: unknown) => failedResult(error, about));
      const turn = await keepIfWaiting(stack, order, acted, options.signal);
      await cleanUp(stack, options.prune);
      return conclude(stack, turn, { beganMs });
    });
  } catch (error) {
    return conclude(seen, failedResult(error, about), { beganMs });
  }
}

/** Whether a turn would start on the order now. A stack that cannot be read is taken to. */
export async function isDeployDue(node: Node, name: string, order: Order): Promise<boolean> {
  try {
    const stack = await viewStack(node, name);
    if (await handsOffTurn(stack)) return false;
    return nextStep(stack.journal, await currentRelease(stack), order, node.clock.now()).kind === "deploy";
  } catch {
    return true;
  }
}

async function act(stack: LockedStack, given: Order, options: ReconcileOptions): Promise<StepResult> {
  const handsOff = await handsOffTurn(stack);
  if (handsOff?.result === "paused") await noteData(stack).catch(() => undefined);
  if (handsOff) return handsOff;
  const waiting = waitingOrder(stack, given);
  if (!waiting) await endWaitingApply(stack, given.kind !== "apply" || given.target.origin === "hub");
  const order = waiting ?? given;
  if (order.kind !== "down" && order.acceptLoss) await acceptLoss(stack, order.acceptLoss);
  const recovered = await recover(stack, order, options.signal);
  const turn = await follow(stack, order, options);
  const nothingNewer = !turn.work && (!turn.failure || turn.failure.code === recovered?.failure?.code);
  return recovered && nothingNewer ? recovered : turn;
}

async function follow(stack: LockedStack, order: Order, options: ReconcileOptions): Promise<StepResult> {
  const step = nextStep(stack.journal, await currentRelease(stack), order, stack.node.clock.now());
  if (step.kind === "down") return takeDown(stack, step, options.signal);
  const secrets = order.kind === "down" ? undefined : order.secrets;
  const answer = step.kind === "deploy" ? await deploy(stack, step.target, { ...options, secrets }) : step.blocked;
  if (answer?.work || stack.journal.intent || options.signal.aborted) return answer ?? { result: "waiting" };

  // An order that is refused, held or waiting must not keep the running release from being looked after.
  const before = appliedRelease(stack.journal);
  const upkeep = await repairStack(stack, options.signal).catch(failedResult);
  const provedLate = !before && appliedRelease(stack.journal)?.sha === answer?.about?.sha;
  if (answer && !provedLate) return alongside(answer, upkeep);
  return upkeep.result === "applied" && !upkeep.work ? followRotation(stack, order, upkeep, options.signal) : upkeep;
}

/** The order's own failure stays the headline, and must not hide that what runs is in trouble too. */
function alongside(answer: StepResult, upkeep: StepResult): StepResult {
  const due = [answer.dueInMs, upkeep.dueInMs].filter((ms) => ms !== undefined);
  const dueInMs = due.length > 0 ? Math.min(...due) : undefined;
  if (upkeep.failure?.code === "CONTAINER_STOPPED" && answer.result === "failed")
    return { ...answer, detail: upkeep.failure.message, dueInMs };
  if (upkeep.result !== "failed" || upkeep.failure?.code === answer.failure?.code) return { ...answer, dueInMs };
  return answer.result === "waiting" ? { ...upkeep, dueInMs } : { ...answer, detail: upkeep.failure?.message, dueInMs };
}

/** The turn, if it can be told without the lock. This is all that an idle tick does for a stack. */
async function glance(
  stack: Stack,
  given: Order,
  options: ReconcileOptions,
): Promise<{ turn: StepResult; containers?: Container[] } | undefined> {
  const { node, name, paths, journal } = stack;
  if (await node.disk.stat(paths.staging)) return undefined;
  const handsOff = await handsOffTurn(stack);
  if (handsOff?.result === "released") return { turn: handsOff };
  const listed = async (): Promise<Container[]> =>
    (options.containers ?? (await node.engine.containers(name))).filter(({ project }) => project === name);
  if (handsOff) {
    // A paused stack's containers go on writing. An engine that is away does not end a pause.
    const noted = await listed()
      .then((all) => isDataAsNoted(stack, undefined, all))
      .catch(() => true);
    return noted ? { turn: handsOff } : undefined;
  }
  const order = journal.waiting_apply ? waitingOrder(stack, given) : given;
  if (!order) return undefined;
  if (journal.intent || (order.kind !== "down" && order.acceptLoss && order.acceptLoss === pendingLoss(stack)?.id))
    return undefined;

  const release = await currentRelease(stack);
  const step = nextStep(journal, release, order, node.clock.now());
  if (step.kind === "deploy") return undefined;
  if (step.kind === "keep" && !journal.current) return { turn: step.blocked ?? { result: "idle" } };

  const containers = await listed();
  if (step.kind === "down")
    return isDown(stack, step) && containers.length === 0 ? { turn: { result: "down" }, containers } : undefined;
  if (!release || !appliedRelease(journal) || !plainlyHealthy(release, journal, containers)) return undefined;
  if (!(await isDataAsNoted(stack, release, containers))) return undefined;
  if (step.blocked) return { turn: step.blocked, containers };
  const dueInMs = rotationDueInMs(stack, release, order);
  return dueInMs === 0 ? undefined : { turn: { ...healthyResult(stack), dueInMs }, containers };
}

async function handsOffTurn({ node, paths, journal }: Stack): Promise<StepResult | undefined> {
  if (journal.released) return { result: "released", detail: "Handed back; `tugd adopt` takes it over again." };
  if (await isPaused(node.disk, paths)) return { result: "paused", detail: "Paused; `tugd resume` goes on." };
  return undefined;
}

function currentRelease({ node, paths, journal }: Stack): Promise<Release | undefined> {
  // A damaged release must not block the deploy that replaces it; upkeep names the damage.
  return journal.current
    ? readRelease(node.disk, paths, journal.current.release).catch(() => undefined)
    : Promise.resolve(undefined);
}
