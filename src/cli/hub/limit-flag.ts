import { Option } from "commander";
import { Failure } from "../../core/failure.ts";
import { nearest } from "../../core/text.ts";
import { DEFAULT_LIMITS, type Limits } from "../../hub/settings.ts";
import { parsePairs, repeatable } from "../command.ts";

const NAMES = Object.keys(DEFAULT_LIMITS);

export function limitOption(): Option {
  return new Option("--limit <name=number>", `change a limit (repeatable): ${NAMES.join(", ")}`).argParser(repeatable);
}

export function parseLimits(pairs: readonly string[] | undefined): Limits {
  const given = Object.entries(parsePairs(pairs)).map(([name, text]) => {
    if (!NAMES.includes(name))
      throw new Failure("USAGE", `There is no limit ${name}.`, { remedy: `Did you mean ${nearest(name, NAMES)}?` });
    if (/^[1-9]\d{0,14}$/.test(text)) return [name, Number(text)];
    throw new Failure("USAGE", `The limit ${name} cannot be ${JSON.stringify(text)}.`, {
      remedy: "Give a whole number above 0.",
    });
  });
  return { ...DEFAULT_LIMITS, ...Object.fromEntries(given) };
}
