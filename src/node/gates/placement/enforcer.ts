import type { Http } from "../../../platform/http/http.ts";
import { type Authority, authorityClient, type PlacementConfig } from "../../../platform/hub/authority.ts";
import type { Node } from "../../stack/node.ts";
import { readHostId } from "../../stack/state/host-id.ts";
import { type Mirror, openMirror } from "../../stack/state/reservations.ts";

/** The parts of a node that placement needs; its admission is made from them. */
export type Host = Omit<Node, "admission">;

/** A node that enforces placement. */
export interface Enforcer {
  readonly host: Host;
  readonly nodeId: string;
  readonly config: PlacementConfig;
  readonly authority: Authority;
  readonly mirror: Mirror;
}

/** `undefined` when the config has no `placement`. */
export function enforcerOf(host: Host, http: Http): Enforcer | undefined {
  const { placement: config, node_id: nodeId } = host.config;
  if (!config || nodeId === undefined) return undefined;
  // A damaged id must not keep stacks from starting: it only guards against a second enrolment.
  const hostId = (): Promise<string | undefined> => readHostId(host.disk, host.stateDir).catch(() => undefined);
  return {
    host,
    nodeId,
    config,
    authority: authorityClient(host, config, http, hostId),
    mirror: openMirror(host, host.locks.briefly),
  };
}
