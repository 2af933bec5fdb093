import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { VERSION } from "../../core/version.ts";
import { isOlder } from "../../platform/versions.ts";
import type { NodeView } from "../../protocol/fleet.ts";
import type { Selection } from "../../protocol/operator.ts";
import { upgradeApi } from "../../protocol/routes/upgrades.ts";
import { STORE_LOCK } from "../bundles/archives.ts";
import { liveNode } from "../checkin/checkin.ts";
import { nodeViews } from "../fleet/views.ts";
import { route } from "../http/route.ts";
import type { Module } from "../hub.ts";
import { hasLabels } from "../reconcile/spec.ts";
import { envWindowOf } from "../reconcile/stack.ts";
import { beginAgents } from "../rollouts/agents.ts";
import { envLock, requireEnv } from "../store/lookup.ts";
import type { Tx } from "../store/transaction.ts";
import { unlessUndone } from "../store/undone.ts";
import { choiceFor } from "./choose.ts";
import { keepSignature, signedPackages } from "./signatures.ts";

/** In the order of their waves: as they are named, or else by id, with no silent one for a canary. */
function select(all: readonly NodeView[], { nodes: named, labels }: Selection, envId: string): NodeView[] {
  const matching = all.filter((node) => node.state !== "revoked" && hasLabels(node.labels, labels));
  const byId = new Map(matching.map((node) => [node.node_id, node]));
  const missing = named.filter((id) => !byId.has(id));
  if (missing.length > 0 || matching.length === 0) {
    const which = [someOf(missing), Object.keys(labels).length > 0 && "with those labels"].filter(Boolean);
    throw new Failure("NOT_FOUND", `${[envId, "has no node", ...which].join(" ")}.`, {
      remedy: `See \`tugd node list --env ${envId}\`.`,
    });
  }
  if (named.length > 0) return [...new Set(named)].flatMap((id) => byId.get(id) ?? []);
  return matching.sort((a, b) => Number(b.state === "online") - Number(a.state === "online"));
}

const begin = route(upgradeApi.begin, async ({ hub, actor, params: { env: env_id }, body }) => {
  await requireEnv(hub.db, env_id);
  const nodes = select(await nodeViews(hub, { env_id }), body, env_id);
  const work = async (tx: Tx) => {
    const packages = await signedPackages(tx.db, body.packages);
    const { version } = packages[0];
    const choices = nodes.map((node) => ({ ...choiceFor(node, version, packages), node }));
    const members = choices.flatMap((one) =>
      one.kind === "upgrade" ? { node_id: one.node.node_id, sha: one.build, prior_sha: one.node.agent_version } : [],
    );
    const unserved = choices.find((one) => one.kind === "left_alone" && one.lacksPackage);
    // The wrong file was signed, and a job that waits for the upgrade must not pass.
    if (unserved && choices.every(({ kind }) => kind === "left_alone")) {
      const signed = packages.map(({ arch }) => arch).join(" and ");
      throw new Failure("NOT_FOUND", `${version} is signed only for ${signed}, so no node was upgraded.`, {
        remedy: `Sign the package for ${unserved.node.host.arch}: \`tugd node upgrade FILE --sign KEYFILE\`.`,
      });
    }
    const upgrade = { version, packages, retry: body.retry, now: body.now };
    const window = members.length > 0 && !body.now && (await envWindowOf(tx.db, env_id));
    const warnings = [
      window && `Each node waits for the window of ${env_id}. --now goes ahead without it.`,
      isOlder(VERSION, version) && `${version} is newer than the hub, which runs ${VERSION}. Upgrade the hub too.`,
    ];
    return {
      ...{ env_id, version, warnings: warnings.flatMap((warning) => warning || []) },
      rollout_id: await beginAgents(tx, { env_id, actor, upgrade, waves: body.waves, members }),
      upgrading: members.map(({ node_id }) => node_id),
      up_to_date: choices.flatMap(({ kind, node }) => (kind === "up_to_date" ? node.node_id : [])),
      left_alone: choices.flatMap((one) =>
        one.kind === "left_alone" ? { node_id: one.node.node_id, detail: one.detail } : [],
      ),
    };
  };
  // The store's lock keeps the packages from being dropped before the rollout names them.
  const begun = await unlessUndone(hub, [envLock(env_id), STORE_LOCK], work, () => body.dry_run);
  return body.dry_run ? { ...begun, rollout_id: null } : begun;
});

const sign = route(upgradeApi.sign, ({ hub, actor, params, body }) =>
  hub.write(STORE_LOCK, (tx) => keepSignature(tx, params.sha, body, actor)),
);

const reach = route(upgradeApi.reach, async ({ hub, caller }) => void (await liveNode(hub, caller)));

export const upgradesModule: Module = { routes: [sign, begin, reach] };
