import { isFailure } from "../../../core/failure.ts";
import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import { guardStart } from "../data/guards/data.ts";
import { dataMountsOf } from "../data/mounts.ts";
import { containerLogs } from "../health/container-logs.ts";
import { howItEnded, membersOf } from "../health/findings.ts";
import { inspectStack, restartCounts, watchStack } from "../health/watch.ts";
import { readModel } from "../prepare/stage/model-file.ts";
import { ContainerFailure } from "../result.ts";
import type { LockedStack } from "../stack.ts";
import type { DeployIntent } from "../state/journal.ts";
import type { Release } from "../state/release-record.ts";
import { withDependencies } from "./dependencies.ts";
import { freeNames } from "./in-the-way.ts";
import { replaceInUse, upInPlace } from "./in-use.ts";
import { stopAndRemove, stopContainer } from "./remove-containers.ts";
import { finishedOf, readyToStart, recordFinished, type Starting } from "./start.ts";

/** Runs the jobs that this bundle has not had yet, one at a time, while all that they do not depend on stays as it is. */
export async function runJobs(stack: LockedStack, intent: DeployIntent, starting: Starting): Promise<void> {
  const { release } = starting;
  const jobs = withDependencies(release, release.manifest.jobs).filter(
    (name) => release.services[name]?.role === "job",
  );
  for (const job of jobs) {
    if (finishedOf(stack, release).includes(job)) continue;
    stack.enter("job", job);
    const needed = withDependencies(release, [job]).filter((name) => !finishedOf(stack, release).includes(name));
    const oneShots = needed.filter((name) => name === job || release.services[name]?.role === "one-shot");
    if (intent.job !== job) {
      // Once the intent names this job, its container is this deploy's, so a crash cannot make it run twice.
      for (const { id } of (await inspectStack(stack)).filter(({ service }) => oneShots.includes(service)))
        await stopAndRemove(stack, id);
      await stack.record({ intent: { ...intent, job } });
    }
    await startJob(stack, job, needed, starting);
    await awaitJob(stack, job, starting);
    await recordFinished(stack, release, oneShots);
  }
}

async function startJob(stack: LockedStack, job: string, needed: readonly string[], starting: Starting): Promise<void> {
  const { release, signal } = starting;
  await guardStart(stack, release, needed);
  await retirePredecessors(stack, release, needed);
  await freeNames(stack, release, needed);
  const found = await readyToStart(stack, starting);
  if (membersOf(found, job).some(({ state }) => state !== "created")) return;
  stack.log.info(`Running the job ${job}.`);
  let before: readonly ContainerDetails[] = found;
  const done = (name: string): boolean =>
    release.services[name]?.role === "one-shot" && membersOf(before, name).some(({ exitCode }) => exitCode === 0);
  const expected = { release, finished: [], restartsBefore: restartCounts(found) };
  try {
    const dependencies = needed.filter((name) => name !== job && !done(name));
    ({ containers: before } = await replaceInUse(stack, starting, dependencies, found));
    await upInPlace(stack, starting, {
      expected,
      services: needed.filter((name) => !done(name) && !finishedOf(stack, release).includes(name)),
      mode: "update",
      before,
      signal,
    });
  } catch (error) {
    if (!isFailure(error, "UNHEALTHY", "START_FAILED")) throw error;
    const logs = error instanceof ContainerFailure ? error.logs : "";
    throw new ContainerFailure("JOB_FAILED", `The job ${job} could not start. ${error.message}`, { logs });
  }
}

/** A job's dependency that takes over a dropped service's data would run beside it: two databases on one set of files. */
async function retirePredecessors(stack: LockedStack, release: Release, needed: readonly string[]): Promise<void> {
  const containers = await stack.node.engine.containers(stack.name);
  const dropped = containers.filter(({ service, oneOff }) => !oneOff && !(service in release.services));
  if (dropped.length === 0) return;
  const model = await readModel(stack, release.id);
  const coming = needed.filter((service) => release.services[service]?.role !== "job");
  const { writableMounts } = await import("../prepare/stage/draft.ts");
  const written = writableMounts(model).filter(
    ({ service, source }) =>
      coming.includes(service) && !dataMountsOf(membersOf(containers, service)).some((has) => has.source === source),
  );
  for (const container of dropped) {
    const sameData = dataMountsOf([container]).some((old) => written.some(({ source }) => source === old.source));
    if (!sameData) continue;
    stack.log.info(`Removing ${container.name}, whose place another service takes.`);
    await stopAndRemove(stack, container.id);
  }
}

async function awaitJob(stack: LockedStack, job: string, { release, signal }: Starting): Promise<void> {
  const { job_timeout_s } = release.manifest;
  const ended = ({ state }: ContainerDetails): boolean => state === "exited" || state === "dead";
  const containers = await watchStack(stack, { timeoutMs: job_timeout_s * 1000, signal }, (all, last) => {
    const members = membersOf(all, job);
    return last || members.every(ended) || members.some(({ exitCode }) => exitCode) ? { result: members } : {};
  });
  const failed = containers.filter(({ exitCode }) => exitCode !== 0);
  if (failed.length === 0 && containers.length >= (release.services[job]?.replicas ?? 0)) return;

  for (const { id } of failed) await stopContainer(stack, id);
  const crashed = failed.find(ended);
  const how = crashed
    ? howItEnded(crashed)
    : failed.length > 0
      ? `did not finish within ${job_timeout_s} s (\`job_timeout_s\` in tugd.yaml), and was stopped`
      : "lost its container";
  const logs = await containerLogs(stack, failed);
  const engineMs = crashed && (await stack.node.engine.startedAtMs());
  if (!crashed || !engineMs || crashed.startedAtMs >= engineMs)
    throw new ContainerFailure("JOB_FAILED", `The job ${job} ${how}.`, { logs });
  // Only its author knows whether it is safe to repeat: half of the invoices may have been sent.
  throw new ContainerFailure(
    "JOB_FAILED",
    `The job ${job} ${how}, and the Docker engine has restarted since it began.`,
    {
      remedy: "The job may be half done, so it is not run again unasked. To run it again, publish or apply once more.",
      logs,
    },
  );
}
