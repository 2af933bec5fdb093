import { toFailure } from "../../../core/failure.ts";
import { Refusal } from "../../../platform/hub/authority.ts";
import { ownersOf } from "../../../protocol/placement/ownership.ts";
import type { MirrorEntry } from "../../stack/state/reservations.ts";
import type { Enforcer } from "./enforcer.ts";

/** Longer than an authority takes to give up on a silent node, so that its refusal arrives. */
const ASK_TIMEOUT_MS = 20_000;

export interface Wanted {
  readonly service: string;
  readonly stopRevision?: number;
  readonly timeoutMs?: number | undefined;
}

/** Runs `work` under a reservation, which is given back whatever happens. Hold the stack lock. */
export async function withReservation<T>(enforcer: Enforcer, wanted: Wanted, work: () => Promise<T>): Promise<T> {
  const { host, mirror } = enforcer;
  const intent: MirrorEntry = {
    service: wanted.service,
    state: "asking",
    token: null,
    stop_revision: wanted.stopRevision ?? null,
    boot_id: host.bootId,
    pid: process.pid,
    since: new Date(host.clock.now()).toISOString(),
  };
  await mirror.set(wanted.service, intent);
  const token = await ask(enforcer, wanted).catch(async (error: unknown) => {
    // With no refusal in hand, the request may yet commit.
    await mirror.set(wanted.service, error instanceof Refusal ? undefined : { ...intent, state: "releasing" });
    throw error;
  });
  try {
    await mirror.set(wanted.service, { ...intent, state: "held", token });
    return await work();
  } finally {
    await giveBack(enforcer, { ...intent, state: "releasing", token });
  }
}

async function ask({ authority, nodeId }: Enforcer, { service, stopRevision, timeoutMs }: Wanted): Promise<string> {
  const request = { service, node: nodeId, stop_revision: stopRevision ?? null };
  const activate = (): Promise<string> => authority.activate(request, timeoutMs ?? ASK_TIMEOUT_MS);
  try {
    return await activate();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const listing = await authority.list().catch(() => undefined);
    const held = listing?.activations.filter((activation) => activation.service === service) ?? [];
    const leftOver = held.find(({ node }) => node === nodeId)?.token;
    if (!leftOver) {
      const contended =
        !error.graded && held.length > 0 && listing && ownersOf(listing.plan, service)?.includes(nodeId);
      throw contended ? new Refusal("PLACEMENT_BLOCKED", error.message) : error;
    }
    // This work holds the stack lock, so the work that made that reservation has exited.
    await authority.release(leftOver);
    return activate();
  }
}

/** Never fails: the work's own result counts, and the next tick repeats a release that was not confirmed. */
async function giveBack({ host, authority, mirror }: Enforcer, entry: MirrorEntry & { token: string }): Promise<void> {
  const warn = (error: unknown): void =>
    host.log.warn(`The next tick settles its reservation: ${toFailure(error).message}`, { stack: entry.service });
  await mirror.set(entry.service, entry).catch(warn);
  await authority
    .release(entry.token)
    .then(() => mirror.set(entry.service, undefined))
    .catch(warn);
}
