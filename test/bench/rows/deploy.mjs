// One change to a stack, until it is known to be healthy: through hub and daemon, and by Compose alone.
import { tempDir } from "../../lab/files.ts";
import { atMost, elapsedMs, figure, inTurns, median } from "../figures.mjs";
import { publish, SECRET, stackDir, stackFiles, startDaemon, startHubWithSecret, startNode } from "../scene.mjs";

const SERVICE = { network_mode: undefined, healthcheck: { test: ["CMD", "true"], interval: "1s" } };

export async function measure({ small }) {
  const hub = await startHubWithSecret();
  const host = await startNode(hub);
  await startDaemon(host);
  const [tugd, compose] = await inTurns(small ? 2 : 11, [
    (version) => {
      const dir = stackDir("by-tugd", version, SERVICE);
      return elapsedMs(() => publish(hub, dir, "--wait"));
    },
    (version) => {
      const cwd = tempDir({ ...stackFiles("by-hand", version, SERVICE), ".env": `PASSWORD=${SECRET}\n` });
      return elapsedMs(() => host.docker(["compose", "up", "-d", "--wait"], { cwd }));
    },
  ]);
  return [
    figure("tugd publish --wait", median(tugd), "ms"),
    figure("docker compose up -d --wait", median(compose), "ms"),
    atMost(1, "publish to reported healthy, against Compose", median(tugd) / median(compose), "×"),
  ];
}
