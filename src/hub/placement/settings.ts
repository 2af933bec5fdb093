import type { Secret } from "../../core/secret.ts";
import type { Http } from "../../platform/http/http.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { type Hub, perHub } from "../hub.ts";
import type { RequiredStates } from "./rules/plan.ts";

export interface PlacementSettings {
  /** The bearer of other agents, in both directions. */
  readonly sharedToken?: Secret | undefined;
  readonly requiredStates?: RequiredStates | undefined;
  /** How long a node, or an instance's health URL, has to answer. */
  readonly inspectTimeoutMs?: number | undefined;
  /** Takes the place of the real network. */
  readonly http?: Http | undefined;
}

export const DEFAULT_ENV = "default";

export function inspectTimeoutMs(hub: Hub): number {
  return hub.settings.placement?.inspectTimeoutMs ?? 5000;
}

/** Nodes are called directly: the hub's proxy leads out of the fleet, not into it. */
export const httpOf = perHub((hub): Http => hub.settings.placement?.http ?? undiciHttp({}));

export function coordinatorUrl({ settings }: Hub, envId: string): string {
  return envId === DEFAULT_ENV ? settings.publicUrl : `${settings.publicUrl}/envs/${envId}`;
}
