// Measures one row for one build of tugd, in a process of its own, and sends the figures to main.mjs.
import { register } from "node:module";
import { trackedDir, undoAll } from "../lab/track.mjs";
import { awaitTurn, endTurn } from "./turns.mjs";

const [name, size] = process.argv.slice(2);
const leave = () => undoAll().then(() => process.exit());
for (const event of ["SIGINT", "SIGTERM", "disconnect"]) process.once(event, leave);
register("./typescript.mjs", import.meta.url);

let result;
try {
  await awaitTurn();
  process.env.TUGD_LAB_CODE_CACHE = trackedDir().dir;
  const { measure, isUntimed } = await import(`./rows/${name}.mjs`);
  if (isUntimed) endTurn();
  result = { figures: await measure({ small: size === "small" }) };
} catch (error) {
  result = { figures: [], error: error.message };
}
process.send(result, leave);
