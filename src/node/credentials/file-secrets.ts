import { isLosslessNumber, parse } from "lossless-json";
import { decodeText, isDecodable } from "../../core/decode.ts";
import { Failure, messageOf } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import type { Node } from "../stack/node.ts";
import type { SecretSource } from "../stack/spec.ts";

const SHAPE = 'Write it as a JSON object of variable to value, such as {"DB_PASSWORD": "…"}.';

export interface SecretsFile {
  readonly names: readonly string[];
  secretOf(name: string): Secret;
}

export async function fileSecrets({ disk }: Pick<Node, "disk">, path: string): Promise<SecretSource> {
  const { secretOf } = await readSecretsFile(disk, path);
  return { read: async (entries) => new Map(entries.map((entry) => [entry.var, secretOf(entry.var)])) };
}

/** A JSON object of variable to value. Numbers stay as they were written. */
export async function readSecretsFile(disk: Node["disk"], path: string): Promise<SecretsFile> {
  const bytes = await disk.read(path);
  if (!bytes) throw new Failure("INPUT_INVALID", `The secrets file ${path} does not exist.`, { remedy: SHAPE });
  if (!isDecodable(bytes)) throw new Failure("INPUT_INVALID", `${path} is not UTF-8.`, { remedy: "Save it as UTF-8." });
  const values = parseValues(decodeText(bytes), path);
  const secretOf = (name: string): Secret => {
    const value = Object.hasOwn(values, name) ? values[name] : undefined;
    if (typeof value === "string" || typeof value === "boolean" || isLosslessNumber(value))
      return new Secret(String(value));
    const fact = value === undefined ? `${path} has no ${name}.` : `${name} in ${path} is not a scalar.`;
    throw new Failure("SECRET_MISSING", fact, { remedy: "Give it there as a string." });
  };
  return { names: Object.keys(values), secretOf };
}

function parseValues(text: string, path: string): Record<string, unknown> {
  let parsed: unknown;
  try {
    parsed = parse(text);
  } catch (error) {
    // The parser's own message quotes the text, so only its position is passed on.
    const position = /at position (\d+)$/.exec(messageOf(error))?.[1];
    const line = position ? `, line ${text.slice(0, Number(position)).split("\n").length}` : "";
    const fault = /^Duplicate key/.test(messageOf(error)) ? "a variable is given twice" : "not valid JSON";
    throw new Failure("INPUT_INVALID", `${path}${line}: ${fault}.`, { remedy: SHAPE });
  }
  if (typeof parsed === "object" && parsed !== null && !Array.isArray(parsed) && !isLosslessNumber(parsed))
    return parsed as Record<string, unknown>;
  throw new Failure("INPUT_INVALID", `${path} is not a JSON object.`, { remedy: SHAPE });
}
