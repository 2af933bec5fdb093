import { passTurn } from "./turns.mjs";

const rounded = (value) => (Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3)));

/** A figure with no target of its own. */
export const figure = (name, value, unit = "") => ({ name, value: rounded(value), unit });

export function atMost(limit, name, value, unit = "") {
  return { ...figure(name, value, unit), target: `≤ ${limit} ${unit}`.trim(), met: value <= limit };
}

export function atLeast(limit, name, value, unit = "") {
  return { ...figure(name, value, unit), target: `≥ ${limit} ${unit}`.trim(), met: value >= limit };
}

export function percentile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))];
}

export const median = (values) => percentile(values, 0.5);

export async function elapsedMs(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

/** Runs the contenders in turn, so that a slow spell hits them alike, and gives each one's results but its first. */
export async function inTurns(rounds, contenders) {
  const results = contenders.map(() => []);
  for (let round = 0; round <= rounds; round++) {
    await passTurn();
    for (const [index, contender] of contenders.entries()) results[index].push(await contender(round));
  }
  return results.map((own) => own.slice(1));
}
