// Usage: npm run demo [-- --keep]
import { fork } from "node:child_process";
import { fileURLToPath } from "node:url";
import { undoAll } from "../../test/lab/track.mjs";
import { installForEngine } from "./engine.mjs";
import { tour } from "./tour.mjs";

const args = process.argv.slice(2);
const keep = args.includes("--keep");
if (args.some((arg) => arg !== "--keep")) {
  console.error("Usage: npm run demo [-- --keep]");
  process.exit(2);
}

async function leave(exitCode) {
  await undoAll();
  process.exit(exitCode);
}

async function runTour(say) {
  for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => leave(1));
  try {
    await tour({ say, keep });
  } catch (error) {
    say(`\nThe demo failed: ${error.message}`);
    await leave(1);
  }
}

/** What is kept needs an owner that outlives this command, so the tour runs in a detached copy. */
function runDetached() {
  const owner = fork(fileURLToPath(import.meta.url), args, {
    detached: true,
    stdio: ["ignore", "ignore", "ignore", "ipc"],
  });
  process.once("SIGINT", () => owner.kill());
  owner.on("message", (message) => (message.ready ? process.exit(0) : console.log(message.text)));
  owner.on("close", () => process.exit(1));
}

if (process.send) {
  await runTour((text) => process.send({ text }));
  process.send({ ready: true });
} else {
  await import("../../packaging/build.mjs");
  await installForEngine();
  if (keep) {
    runDetached();
  } else {
    await runTour(console.log);
    await undoAll();
    console.log("\nAll of it was removed. `npm run demo -- --keep` leaves it running.");
  }
}
