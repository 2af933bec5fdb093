import { startHost } from "../host.ts";
import { startNetwork } from "../network.ts";

export type Scene = Awaited<ReturnType<typeof startScene>>;

export const HOST_V6 = "fd77::1";

/** A host with its firewall rules, and another machine on its LAN, which has IPv6 too. */
export async function startScene(engine: string, options = {}) {
  const compose = engine === "28" ? "newest" : "2.26";
  const [host, network] = await Promise.all([
    startHost({ engine, compose, buildx: false, ...options }),
    startNetwork(),
  ]);
  await network.join(host);
  const outside = await network.addMachine();
  await host.exec(["ip", "address", "add", `${HOST_V6}/64`, "dev", "lan0", "nodad"]);
  await outside.exec(["ip", "address", "add", "fd77::2/64", "dev", "lan0", "nodad"]);
  return { engine, host, outside, stop: () => Promise.all([host.stop(), network.stop()]) };
}
