import { hubApi } from "../../protocol/routes/hub.ts";
import { Reply, route } from "../http/route.ts";
import type { Module } from "../hub.ts";
import { flushCounters } from "./counters.ts";
import { readFacts } from "./facts.ts";

const FLUSH_MS = 5000;

const metrics = route(hubApi.metrics, async ({ hub, caller }) => {
  await flushCounters(hub);
  const { registryOf } = await import("./series.ts");
  const registry = registryOf(await readFacts(hub, caller));
  return new Reply(200, { "content-type": registry.contentType }, await registry.metrics());
});

export const metricsModule: Module = {
  routes: [metrics],
  start: async (hub) => hub.every("Storing counters", { pauseMs: FLUSH_MS }, () => flushCounters(hub)),
  stop: flushCounters,
};
