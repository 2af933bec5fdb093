import { Option } from "commander";
import { nearest } from "../../core/text.ts";
import { DEFAULT_LIMITS, type Limits } from "../../hub/settings.ts";
import { parsePairs, repeatable } from "../command.ts";
import { usage } from "../usage.ts";

const NAMES = Object.keys(DEFAULT_LIMITS);

export function limitOption(): Option {
  return new Option("--limit <name=number>", `change a limit (repeatable): ${NAMES.join(", ")}`).argParser(repeatable);
}

export function parseLimits(pairs: readonly string[] | undefined): Limits {
  const given = Object.entries(parsePairs(pairs)).map(([name, text]) => {
    if (!NAMES.includes(name)) throw usage(`There is no limit ${name}.`, `Did you mean ${nearest(name, NAMES)}?`);
    if (/^[1-9]\d{0,14}$/.test(text)) return [name, Number(text)];
    throw usage(`The limit ${name} cannot be ${JSON.stringify(text)}.`, "Give a whole number above 0.");
  });
  return { ...DEFAULT_LIMITS, ...Object.fromEntries(given) };
}
