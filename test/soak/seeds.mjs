import { buildSimulation, seedRange, summarise } from "../sim/campaign.mjs";

const PROGRESS_EVERY = 500;

/** Runs the seeds and prints what came of them. True if none failed. */
export async function soakSeeds({ first, count, trace }) {
  const simulation = await buildSimulation();
  const beganMs = Date.now();
  let done = 0;
  const onResult = ({ seed, violation }) => {
    if (violation) console.error(`seed ${seed} breaks "${violation.invariant}"`);
    if (++done % PROGRESS_EVERY === 0) console.error(`${done} of ${count} seeds`);
  };
  const results = await simulation.run(seedRange(first, count), { trace, onResult }).finally(simulation.remove);
  const { counts, failures, writes, spared } = summarise(results);
  for (const name of Object.keys(counts).sort()) console.log(`${String(counts[name]).padStart(12)}  ${name}`);
  console.log(`Crashed at ${writes.length - spared.length} of the ${writes.length} places in and around writes.`);
  console.log(`${results.length} seeds in ${Math.round((Date.now() - beganMs) / 1000)} s; ${failures.length} failed.`);
  for (const failure of failures) console.log(failure);
  if (failures.length > 0 && !trace) console.log("Replay one with `npm run soak -- --replay SEED`.");
  return failures.length === 0;
}
