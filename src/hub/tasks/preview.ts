// The dry run of a task, from what the nodes have last told.
import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { shortSha, someOf } from "../../core/text.ts";
import type { NodeStackView } from "../../protocol/fleet.ts";
import { previewTask, taskApi } from "../../protocol/routes/tasks.ts";
import type { ChangingTask, TaskPreview } from "../../protocol/tasks.ts";
import { authorise } from "../auth/caller.ts";
import { findBundle } from "../bundles/bundles.ts";
import { nodeStackViews, nodeViews } from "../fleet/views.ts";
import { route } from "../http/route.ts";
import { staleFailure, versionOf } from "../reconcile/version.ts";
import { readStatus, type StatusRecord } from "../status/status.ts";
import { requireEnv } from "../store/lookup.ts";
import { requireMayStop, whyUnreachable } from "./rights.ts";

interface Asked {
  readonly kind: ChangingTask["kind"];
  readonly service?: string | undefined;
  readonly stop?: boolean | undefined;
}

export const previewRoute = route(previewTask, async ({ hub, caller, params, query }) => {
  const { env: env_id, stack } = params;
  authorise(caller, taskApi[query.kind].access, params);
  if (query.stop) requireMayStop(caller);
  await requireEnv(hub.db, env_id);
  if (query.if_version !== undefined && query.if_version !== (await versionOf(hub.db, env_id, stack)))
    throw staleFailure(`${stack} in ${env_id}`);

  const nodes = new Map((await nodeViews(hub, { env_id })).map((node) => [node.node_id, node]));
  const managed = [...nodes.values()].filter(({ state }) => state !== "revoked");
  const views = chosen(await nodeStackViews(hub, managed, { env_id, stack }), query, params);
  const rows = await hub.db
    .selectFrom("node_stacks")
    .select(["node_id", "status"])
    .where((eb) => eb.and({ env_id, stack }))
    .execute();
  const statuses = new Map(rows.map(({ node_id, status }) => [node_id, status]));
  const manifests = new Map<string | null, Manifest | undefined>();
  for (const sha of new Set(views.map(({ running_sha }) => running_sha))) {
    const bundle = await findBundle(hub.db, env_id, sha ?? "");
    manifests.set(sha, bundle && JSON.parse(bundle.manifest));
  }
  const outlooks = views.map((view): TaskPreview["nodes"][number] => {
    const { node_id } = view;
    const node = nodes.get(node_id);
    const effect =
      (node && whyUnreachable(node)) ??
      effectOf(query, view, readStatus(statuses.get(node_id)), manifests.get(view.running_sha));
    if (typeof effect === "string") return { node_id, effect };
    return { node_id, refusal: { code: effect.code, detail: effect.message, remedy: effect.remedy } };
  });
  return { nodes: outlooks.sort((a, b) => (a.node_id < b.node_id ? -1 : 1)) };
});

function chosen(
  views: readonly NodeStackView[],
  { kind, nodes }: Asked & { readonly nodes?: string | undefined },
  { env, stack }: { env: string; stack: string },
): NodeStackView[] {
  const named = nodes === undefined ? undefined : new Set(nodes.split(","));
  const needsRelease = kind !== "restart" && kind !== "pause" && kind !== "resume";
  const found = views.filter(({ node_id, state, running }) =>
    named ? named.has(node_id) : state !== "released" && (needsRelease ? running !== null : state !== "down"),
  );
  const lacking = [...(named ?? [])].filter((id) => !found.some(({ node_id }) => node_id === id));
  if (found.length > 0 && lacking.length === 0) return found;
  const fact = named ? `${stack} is not on ${someOf(lacking)}.` : `No node of ${env} runs ${stack}.`;
  throw new Failure("STACK_UNKNOWN", fact, { remedy: `\`tugd fleet --env ${env}\` shows what runs where.` });
}

/** `manifest` is absent for a release that only the node has. */
function effectOf(
  { kind, service, stop }: Asked,
  { stack, running_sha }: NodeStackView,
  { containers, paused }: StatusRecord,
  manifest: Manifest | undefined,
): string | Failure {
  const names = (containers ?? []).map((one) => one.service).filter((name) => name && !manifest?.jobs.includes(name));
  const services = [...new Set(names)].sort();
  const release = running_sha ? `the release ${shortSha(running_sha)}` : "no release";
  if (kind.startsWith("backup") && manifest && !manifest.backup)
    return new Failure("CONFLICT", `${stack} has no \`backup\` in its tugd.yaml.`, { remedy: "Add one, and publish." });
  switch (kind) {
    case "restart":
      if (paused) return new Failure("STACK_PAUSED", `${stack} is paused.`, { remedy: "Resume it first." });
      if (service && containers && !services.includes(service))
        return new Failure("USAGE", `${stack} has no service ${service}.`, {
          remedy: `It has: ${someOf(services, 20)}.`,
        });
      return `Restarts ${service ?? (someOf(services, 20) || "its services")}, and waits for health.`;
    case "pause":
      return stop
        ? "Takes its containers down and keeps its data. Nothing is deployed or repaired until it is resumed."
        : "Leaves its containers as they are. Nothing is deployed or repaired until it is resumed.";
    case "resume":
      return `${paused ? "Ends the pause" : "It is not paused"}. Starts what has stopped, and deploys what has waited.`;
    case "snapshot-create":
      return `Copies its data as of one instant, with ${release}. Containers with data are frozen for a moment.`;
    case "backup-create":
      return `Sends its data and ${release} to its repository.`;
    case "backup-verify":
      return "Restores a backup apart from the stack, and runs the health checks on that.";
  }
}
