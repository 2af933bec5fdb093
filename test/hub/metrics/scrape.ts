import type { CallOptions, TestHub } from "../harness.ts";

/** Each series, spelt as it is served, with its value. */
export async function scrape(hub: TestHub, options?: CallOptions): Promise<Record<string, number>> {
  const lines = (await hub.ok("GET", "/metrics", undefined, options)).split("\n");
  const samples = lines.filter((line) => line.startsWith("tugd_")).map((line) => line.split(" "));
  return Object.fromEntries(samples.map(([series, value]) => [series, Number(value)]));
}
