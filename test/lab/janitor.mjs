// Outlives the process that started it, however that one ends, and undoes what it left. Input: JSON lines.
import { createInterface } from "node:readline";
import { undo } from "./cleanup.mjs";

for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => {});

const leftovers = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const { id, leftover } = JSON.parse(line);
  if (leftover) leftovers.set(id, leftover);
  else leftovers.delete(id);
}
for (const leftover of [...leftovers.values()].reverse()) {
  await undo(leftover).catch(() => {
    process.exitCode = 1;
  });
}
