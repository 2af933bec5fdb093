// Finds the services that Compose would recreate, and that have clients.
import { hashJson } from "../../../core/canonical-json.ts";
import { requireFinished } from "../../../platform/compose/compose.ts";
import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import { dataMountsOf } from "../data/mounts.ts";
import { membersOf } from "../health/findings.ts";
import type { Observed } from "../health/runs.ts";
import { writableMounts } from "../prepare/stage/draft.ts";
import { readModel } from "../prepare/stage/model-file.ts";
import { appliedRelease } from "../state/journal.ts";
import { runCompose } from "../steps/run-compose.ts";
import { composeFiles } from "../steps/start-file.ts";
import { listens, seemsToHaveClients } from "./choose.ts";
import type { Change, Work } from "./work.ts";

const HASH_LABEL = "com.docker.compose.config-hash";
const HASH_TIMEOUT_MS = 60_000;

/** `serving` have a spare that serves already. `due` are all that do not run as the release wants. */
export async function findChanges(
  work: Work,
  services: readonly string[],
  before: readonly Observed[],
  serving: readonly string[],
): Promise<{ changes: Change[]; due: Set<string> }> {
  const { release } = work;
  const servers = services.flatMap((service) => {
    const { role, replicas = 0 } = release.services[service] ?? {};
    const member = membersOf(before, service).find(({ state }) => state === "running");
    return member && replicas > 0 && role !== "job" && role !== "one-shot" && !serving.includes(service) ? member : [];
  });
  const seems = await Promise.all(servers.map((member) => seemsToHaveClients(work, member)));
  const served = servers.filter((_, at) => seems[at]);
  const unknown = servers.filter((_, at) => seems[at] === undefined);
  const lookInside = async (members: readonly Observed[]): Promise<void> => {
    const answers = await Promise.all(members.map((member) => listens(work, member)));
    served.push(...members.filter((_, at) => answers[at]));
  };
  // Either question starts a process, and its answer can make the other needless.
  if (served.length + serving.length === 0) await lookInside(unknown.splice(0));
  if (served.length + serving.length === 0) return { changes: [], due: new Set(services) };
  const looking = lookAtHostEarly(work, served);
  const hashes = await hashesOf(work).finally(() => looking);
  if (!hashes) return { changes: [], due: new Set(services) };

  const isStale = ({ service, labels, imageId }: ContainerDetails): boolean =>
    labels[HASH_LABEL] !== hashes.get(service) || imageId !== release.services[service]?.image.id;
  const staleIds = (service: string): string[] =>
    membersOf(before, service).flatMap((one) => (isStale(one) ? one.id : []));
  const isDue = (service: string): boolean => {
    const members = membersOf(before, service);
    const isOff = (member: Observed): boolean => isStale(member) || member.state !== "running" || !!member.hookDue;
    return members.length !== release.services[service]?.replicas || members.some(isOff) || serving.includes(service);
  };
  await lookInside(unknown.filter(({ service }) => staleIds(service).length > 0));
  const isSafe = !handsDataOver(work, before);
  const changes = services
    .map((service): Change => ({ service, how: "recreate", ids: staleIds(service) }))
    .filter(
      ({ service, ids }) =>
        serving.includes(service) || (isSafe && ids.length > 0 && membersOf(served, service).length > 0),
    );
  return { changes, due: new Set(services.filter(isDue)) };
}

/** It looks at the host while Compose thinks, if one of these has plainly changed. Otherwise it does when that is needed. */
async function lookAtHostEarly({ stack, traffic, release }: Work, members: readonly Observed[]): Promise<void> {
  const ids = [appliedRelease(stack.journal)?.release ?? release.id, release.id];
  const [old, now] = await Promise.all(ids.map((id) => readModel(stack, id).catch(() => undefined)));
  const hasChanged = ({ service, imageId }: Observed): boolean =>
    imageId !== release.services[service]?.image.id ||
    hashJson(old?.services[service] ?? {}) !== hashJson(now?.services[service] ?? {});
  // Whoever asks next is told of what has gone wrong.
  if (members.some(hasChanged)) await traffic.host().catch(() => undefined);
}

/** By these Compose decides whether a container is still as its service is defined. */
async function hashesOf({ stack, release, signal }: Work): Promise<Map<string, string> | undefined> {
  const args = [...composeFiles(stack, release.id), "config", "--hash", "*"];
  const quiet = { ...stack, log: { ...stack.log, debug: () => undefined } };
  const result = await runCompose(quiet, { args, timeoutMs: HASH_TIMEOUT_MS, lock: stack.lock, signal });
  const { ok, stdout } = requireFinished(result, "read the stack");
  if (!ok) stack.log.warn(`Nothing is swapped, as Compose does not tell what has changed: ${result.reason}.`);
  const rows = [...stdout.matchAll(/^(\S+) +(\w+)$/gm)];
  return ok ? new Map(rows.map(([, service = "", hash = ""]) => [service, hash])) : undefined;
}

/** A service takes over what another has written to so far. In turn, both would run on it: two databases on one set of files. */
function handsDataOver({ model }: Work, before: readonly ContainerDetails[]): boolean {
  const had = dataMountsOf(before.filter(({ state }) => state === "running"));
  const coming = writableMounts(model);
  const has = (list: readonly { service: string; source: string }[], service: string, source: string): boolean =>
    list.some((mount) => mount.service === service && mount.source === source);
  return had.some(
    (old) =>
      !has(coming, old.service, old.source) &&
      coming.some(({ service, source }) => source === old.source && !has(had, service, source)),
  );
}
