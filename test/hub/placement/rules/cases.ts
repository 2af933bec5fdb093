import { readFileSync } from "node:fs";

export function readCases(name: string) {
  const text = readFileSync(new URL(`../../../fixtures/placement/${name}.jsonl`, import.meta.url), "utf8");
  return text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

/** The deployments that put each stack on its owners: `ha`, with matching identities, if there are several. */
export function deploymentsFor(owners: Record<string, string[]>) {
  const url = "http://127.0.0.1:1";
  const endpoints = { api: { url, health_url: url, identity_url: url, identity: { version: "1" } } };
  return Object.fromEntries(
    Object.entries(owners).map(([stack, nodes]) => [
      stack,
      nodes.length > 1
        ? { mode: "ha", instances: nodes.map((node) => ({ node, endpoints })) }
        : { instances: nodes.map((node) => ({ node })) },
    ]),
  );
}
