import type { Fleet } from "../fleet.ts";
import { isUp } from "../host/dockerd.ts";

/** No single-owner stack on two nodes. */
export function checkSingleOwner({ hosts, world }: Fleet) {
  const running = hosts.filter(({ dockerd }) => dockerd.of("db").some(isUp));
  if (running.length > 1) world.violate("single owner", `db runs on ${running.map(({ name }) => name).join(" and ")}.`);
}
