import { Failure } from "../../core/failure.ts";
import { type Access, authorise, type Caller } from "../auth/caller.ts";
import { type Call, type Route, type RouteSpec, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { requireEnv } from "../stacks/lookup.ts";
import { DEFAULT_ENV } from "./settings.ts";

type Spec<Path extends string, A extends Access, Body, Query, Result> = Omit<
  RouteSpec<Path, A, Body, Query, Result>,
  "handle"
> & {
  handle(call: Call<Path, A, Body, Query> & { envId: string }): Promise<NoInfer<Result>>;
};

/** A route under each environment's `coordinator_url`: `/envs/:env`, and for `default` the root as well. */
export function coordinatorRoute<
  Path extends string,
  const A extends Access,
  Body = undefined,
  Query = undefined,
  Result = void,
>(spec: Spec<Path, A, Body, Query, Result>): Route[] {
  const handle = async (call: Call<Path, A, Body, Query>): Promise<Result> => {
    const envId = (call.params as { env?: string }).env ?? DEFAULT_ENV;
    authorise(call.caller, spec.access, { env: envId });
    const caller: Caller = call.caller;
    if (caller.kind !== "placement" || caller.envId === null) await requireEnv(call.hub.db, envId);
    return spec.handle({ ...call, envId }).catch((error: unknown) => {
      // Protocol 1 has only `detail`, so the next step has to be in it.
      throw error instanceof Failure ? new Failure(error.code, withEnvFlag(error.detail, envId)) : error;
    });
  };
  return ["", "/envs/:env"].map((prefix) => route({ ...spec, path: `${prefix}${spec.path}` as Path, handle }));
}

/** The rules know no environment, but a command that they suggest should work as it is pasted. */
function withEnvFlag(text: string, envId: string): string {
  return text.replace(/`(tugd (?:placement|down|node add) [^`]*)`/g, (_, command) => `\`${command} --env ${envId}\``);
}

/** A node's token acts for that node, an admin's for any, and the shared one for nodes that have none of their own. */
export async function actsFor(hub: Hub, caller: Caller, envId: string): Promise<(node: string) => boolean> {
  if (caller.kind !== "placement") return () => caller.kind === "operator" && caller.role === "admin";
  if (caller.nodeId !== null) return (node) => node === caller.nodeId;
  const members = await hub.db.selectFrom("placement_nodes").select("node_id").where("env_id", "=", envId).execute();
  return (node) => !members.some(({ node_id }) => node_id === node);
}

export async function requireActsFor(hub: Hub, caller: Caller, envId: string, node: string): Promise<void> {
  if ((await actsFor(hub, caller, envId))(node)) return;
  throw new Failure("FORBIDDEN", `This token may not act for node ${JSON.stringify(node)}.`, {
    remedy: "Use that node's own placement token.",
  });
}
