// Fills in variables as Compose does, for packing, which runs without Compose. A node always asks Compose itself.
import type { Assignment } from "./env-template.ts";

/** `null` stands for a value that only a node will know, such as a secret's. */
export type KnownValues = ReadonlyMap<string, string | null>;

const MAX_DEPTH = 50;
/** Values that refer to each other can double with every line. */
const MAX_LENGTH = 1024 * 1024;
const REFERENCE = /\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(\}|:?[-+?])|\{)/g;
const ESCAPES: Readonly<Record<string, string>> = {
  ...{ a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" },
  ...{ $: "$$", '"': '"', "\\": "\\" },
};

/** `null` if the text needs a value that is not known, or if Compose would reject it. */
export function fillIn(text: string, values: KnownValues, depth = 0): string | null {
  const references = new RegExp(REFERENCE);
  let filled = "";
  let at = 0;
  for (let match = references.exec(text); match; match = references.exec(text)) {
    const [, dollar, bare, braced, operator = "}"] = match;
    const name = bare ?? braced;
    const end = operator === "}" ? references.lastIndex : afterClosingBrace(text, references.lastIndex);
    if (end === undefined || depth > MAX_DEPTH) return null;
    const word = () => fillIn(text.slice(references.lastIndex, end - 1), values, depth + 1);
    const part = dollar ?? (name === undefined ? null : choose(values.get(name), operator, word));
    if (part === null || filled.length > MAX_LENGTH) return null;
    filled += text.slice(at, match.index) + part;
    at = end;
    references.lastIndex = end;
  }
  return filled + text.slice(at);
}

function choose(value: string | null | undefined, operator: string, word: () => string | null): string | null {
  if (value === null) return null;
  const isSet = operator.startsWith(":") ? Boolean(value) : value !== undefined;
  if (operator.endsWith("+")) return isSet ? word() : "";
  if (isSet || operator === "}") return value ?? "";
  return operator.endsWith("-") ? word() : null;
}

function afterClosingBrace(text: string, from: number): number | undefined {
  for (let at = from, open = 1; at < text.length; at++) {
    if (text[at] === "{") open++;
    if (text[at] === "}" && --open === 0) return at + 1;
  }
  return undefined;
}

/** The values of an env file's variables, together with the `given` ones, which win. */
export function envValues(assignments: readonly Assignment[], given: KnownValues = new Map()): KnownValues {
  const values = new Map(given);
  let room = 16 * MAX_LENGTH;
  for (const { name, value } of assignments) {
    if (value === undefined || given.has(name)) continue;
    const filled = room > 0 ? interpret(value, values) : null;
    room -= filled?.length ?? 0;
    values.set(name, filled);
  }
  return values;
}

function interpret(written: string, values: KnownValues): string | null {
  const inner = written.slice(1, -1);
  if (written.startsWith("'")) return inner.replace(/\\./gs, (pair) => (pair === "\\'" ? "'" : pair));
  if (!written.startsWith('"')) return fillIn(written, values);
  const unescaped = inner.replace(/\\(0[0-3][0-7]{2}|.)/gs, (whole, code: string) =>
    code.length > 1 ? String.fromCharCode(Number.parseInt(code, 8)) : (ESCAPES[code] ?? whole),
  );
  return fillIn(unescaped, values);
}
