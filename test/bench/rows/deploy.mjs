// One change to a stack, until it is known to be healthy: through hub and daemon, and by Compose alone.
import { tempDir } from "../../lab/files.ts";
import { atMost, elapsedMs, figure, inTurns, median } from "../figures.mjs";
import { publish, SECRET, stackDir, stackFiles, startDaemon, startHubWithSecret, startNode } from "../scene.mjs";

/** Compose looks at health every 500 ms, so how long it waits in vain depends on when a container gets there. */
const CASES = [
  { kind: "plain", label: "no health check" },
  { kind: "checked", label: "health check", healthcheck: { test: ["CMD", "true"], interval: "1s" } },
];

async function compare({ hub, host, rounds }, { kind, label, healthcheck }) {
  const service = { network_mode: undefined, healthcheck };
  const runs = await inTurns(rounds, [
    (version) => {
      const dir = stackDir(`tugd-${kind}`, version, service);
      return elapsedMs(() => publish(hub, dir, "--wait"));
    },
    (version) => {
      const cwd = tempDir({ ...stackFiles(`compose-${kind}`, version, service), ".env": `PASSWORD=${SECRET}\n` });
      return elapsedMs(() => host.docker(["compose", "up", "-d", "--wait"], { cwd }));
    },
  ]);
  const [tugd, compose] = runs.map(median);
  return [
    figure(`${label}: tugd publish --wait`, tugd, "ms"),
    figure(`${label}: docker compose up -d --wait`, compose, "ms"),
    atMost(1, `${label}: publish to healthy, against Compose`, tugd / compose, "×"),
  ];
}

export async function measure({ small }) {
  const hub = await startHubWithSecret();
  const host = await startNode(hub);
  await startDaemon(host);
  const figures = [];
  for (const each of CASES) figures.push(...(await compare({ hub, host, rounds: small ? 1 : 7 }, each)));
  return figures;
}
