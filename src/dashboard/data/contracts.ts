// Contracts come in as types only, so the compiler checks each call and no schema goes to the browser.
import type { fleetApi } from "../../protocol/routes/fleet.ts";
import type { hubApi } from "../../protocol/routes/hub.ts";
import type { imageApi } from "../../protocol/routes/images.ts";
import type { inviteApi } from "../../protocol/routes/invites.ts";
import type { moveApi } from "../../protocol/routes/moves.ts";
import type { notifyApi } from "../../protocol/routes/notify.ts";
import type { overviewApi } from "../../protocol/routes/overview.ts";
import type { packageApi } from "../../protocol/routes/packages.ts";
import type { InEnv, placementApi } from "../../protocol/routes/placement.ts";
import type { rolloutApi } from "../../protocol/routes/rollouts.ts";
import type { secretApi } from "../../protocol/routes/secrets.ts";
import type { signInApi } from "../../protocol/routes/sign-in.ts";
import type { sourceApi } from "../../protocol/routes/sources.ts";
import type { stackApi } from "../../protocol/routes/stacks.ts";
import type { syncApi } from "../../protocol/routes/sync.ts";
import type { previewTask, taskApi } from "../../protocol/routes/tasks.ts";
import type { upgradeApi } from "../../protocol/routes/upgrades.ts";

type Each<Api> = Api extends unknown ? Api[keyof Api] : never;
type Placement = Omit<typeof placementApi, "fence">;

/** The routes that the dashboard can call. */
export type Known = Each<
  | typeof fleetApi
  | typeof hubApi
  | typeof imageApi
  | typeof inviteApi
  | typeof moveApi
  | typeof notifyApi
  | typeof packageApi
  | typeof rolloutApi
  | typeof secretApi
  | typeof signInApi
  | typeof sourceApi
  | typeof stackApi
  | typeof syncApi
  | typeof overviewApi
  | { previewTask: typeof previewTask }
  | typeof taskApi
  | typeof upgradeApi
  | Pick<typeof placementApi, "fence">
  | { [Name in keyof Placement]: InEnv<Placement[Name]> }
>;

export type PathsOf<Method> = Extract<Known, { method: Method }>["path"];
export type At<Method, Path> = Extract<Known, { method: Method; path: Path }>;
