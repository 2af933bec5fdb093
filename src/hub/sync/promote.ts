// A promotion is a publish whose bundle, image digests and commit come from another environment.
import { manifestSchema } from "../../bundle/manifest.ts";
import { canonicalJson } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { shortSha, someOf } from "../../core/text.ts";
import { shownCommit } from "../../protocol/commit.ts";
import type { Pins } from "../../protocol/images.ts";
import type { ReplyOf } from "../../protocol/routes/contract.ts";
import type { syncApi } from "../../protocol/routes/sync.ts";
import type { PromoteRequest } from "../../protocol/sync.ts";
import { requireScope } from "../auth/caller.ts";
import { archiveOf, readArchive } from "../bundles/archives.ts";
import { findBundle, storeBundle } from "../bundles/bundles.ts";
import { nodeStackViews, nodeViews } from "../fleet/views.ts";
import type { Hub } from "../hub.ts";
import { keyringOf } from "../keys/keyring.ts";
import { readPins } from "../reconcile/pins.ts";
import type { Revision } from "../reconcile/revision.ts";
import { openStack } from "../reconcile/stack.ts";
import { revisionOf } from "../reconcile/stored-revisions.ts";
import { requireVersion } from "../reconcile/version.ts";
import { checkSecrets } from "../secrets/publish-check.ts";
import { isRunning, openPublished, type StackCall } from "../stacks/change.ts";
import { inEnv } from "../stacks/dry-run.ts";
import { publish } from "../stacks/publish.ts";
import { requireEnv } from "../store/lookup.ts";

type Promoter = Omit<StackCall, "tx">;

export async function promote(
  call: Promoter,
  { from, if_from_version, if_version, dry_run, ...request }: PromoteRequest,
): Promise<ReplyOf<typeof syncApi.promote>> {
  const { hub, caller, envId, stack } = call;
  requireScope(caller, from, stack);
  if (from === envId) throw new Failure("INPUT_INVALID", "A promotion goes from one environment to another.");
  await requireEnv(hub.db, envId);
  const { revision, pins } = await healthyIn({ ...call, envId: from }, if_from_version);
  const { sha, commit } = revision;
  const bundle = await findBundle(hub.db, from, sha);
  if (!bundle) {
    throw new Failure("NOT_FOUND", `${stack} runs ${shortSha(sha)} in ${from}, which only its nodes have.`, {
      remedy: `Publish it to ${from} first.`,
    });
  }
  const archive = readArchive(hub.db, (await keyringOf(hub)).data, archiveOf(bundle));
  if (!dry_run) await storeBundle(hub, { envId, stack, sha }, archive, caller.name, bundle.size_bytes);
  const origin = await hub.db
    .selectFrom("published")
    .select("limited")
    .where((eb) => eb.and({ env_id: from, sha }))
    .executeTakeFirst();
  const manifest = manifestSchema.parse(JSON.parse(bundle.manifest));
  const verdict = await checkSecrets(hub, envId, manifest.entries);
  // Without it, a database would keep the image that it has, which is not the one that was tried.
  const pull = Object.values(pins).some(({ kept }) => kept === "data") || undefined;
  const more = { pins, isLatest: true, isLimited: origin?.limited === 1 };
  const change = await inEnv(hub, envId, dry_run, async (tx) => {
    await requireVersion(tx, envId, stack, if_version);
    const declared = request.lockstep ? undefined : (await openStack(tx, envId, stack, [])).spec.rules?.waves;
    const order = { ...request, sha, commit, pull, waves: request.waves ?? declared };
    return verdict(await publish({ ...call, tx }, order, manifest, more));
  });
  return { ...change, sha, commit: commit && shownCommit(commit) };
}

/** The one revision that the stack's nodes have there, and that is healthy on each of them that answers. */
async function healthyIn(call: Promoter, seen: string | undefined): Promise<{ revision: Revision; pins: Pins }> {
  const { hub, envId, stack: name } = call;
  const refuse = (fact: string): Failure =>
    new Failure("CONFLICT", `${fact} Nothing was promoted.`, {
      remedy: `See \`tugd fleet --env ${envId} --stack ${name}\`.`,
    });
  const found = await inEnv(hub, envId, false, async (tx) => {
    await requireVersion(tx, envId, name, seen);
    const stack = await openPublished({ ...call, tx });
    if (stack.spec.rollout) throw refuse(`A rollout of ${name} is still under way in ${envId}.`);
    const nodes = stack.nodes.filter(isRunning).filter(({ released }) => !released);
    const releases = new Map<string, { revision: Revision; pins: Pins }>();
    for (const id of [...new Set(nodes.map(({ spec }) => spec.revision))].sort((a, b) => a - b)) {
      const revision = revisionOf(stack, id);
      const all = Object.entries(await readPins(tx.db, stack, revision));
      const pins = Object.fromEntries(all.map(([tag, { carried: _, ...pin }]) => [tag, pin]));
      releases.set(canonicalJson([revision.sha, all.map(([tag, { digest }]) => tag + digest).sort()]), {
        revision,
        pins,
      });
    }
    return { nodes, releases: [...releases.values()] };
  });
  const [release, another] = found.releases;
  if (!release) throw refuse(`${name} does not run in ${envId}.`);
  if (another) {
    const shas = someOf([...new Set(found.releases.map(({ revision }) => shortSha(revision.sha)))]);
    throw refuse(`The nodes of ${envId} have different releases of ${name} (${shas}).`);
  }
  const views = await viewsOf(hub, envId, name, new Map(found.nodes.map(({ id, spec }) => [id, spec.generation])));
  const ailing = views.filter(({ state, online }) => (online ? state !== "healthy" : state === "failed"));
  if (ailing.length === 0 && views.some(({ state }) => state === "healthy")) return release;
  const states = (ailing.length > 0 ? ailing : views).map(
    (one) => `${one.node_id} (${one.online ? one.state : "offline"})`,
  );
  throw refuse(
    `${shortSha(release.revision.sha)} of ${name} is not healthy in ${envId}: ${someOf(states) || "it has just changed"}.`,
  );
}

/** Of the nodes that still have these generations. */
async function viewsOf(hub: Hub, env_id: string, stack: string, generations: ReadonlyMap<string, number>) {
  const views = await nodeStackViews(hub, await nodeViews(hub, { env_id }), { env_id, stack });
  return views.filter(({ node_id, generation }) => generations.get(node_id) === generation);
}
