import { decodeText, isDecodable } from "../core/decode.ts";
import { Failure } from "../core/failure.ts";

export const ENV_FILE = ".env";
/** The first that exists holds the stack's variables. */
export const TEMPLATE_FILES = [".env.template", ENV_FILE];

/** The `DOCKER_*` variables that Docker and Compose read. Others, such as `DOCKER_TAG`, are a stack's own. */
const DOCKER_SETTINGS =
  /^DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS\w*|API_VERSION|AUTH_CONFIG|BUILDKIT|BUILD_\w+|DEFAULT_PLATFORM|CONTENT_TRUST\w*|CUSTOM_HEADERS|CLI_\w+|HIDE_LEGACY_COMMANDS)$/;

export function isComposeSetting(name: string): boolean {
  return name.startsWith("COMPOSE_") || DOCKER_SETTINGS.test(name);
}

export interface Assignment {
  readonly name: string;
  /** As written, with its quotes and references: Compose interprets it. `undefined` for a name with no `=`. */
  readonly value: string | undefined;
  /** The whole of its lines. */
  readonly text: string;
  /** Counted from 1. A quoted value can span lines. */
  readonly firstLine: number;
  readonly lastLine: number;
}

const NAME = /[^\S\n]*(?:export[^\S\n]+)?([\p{L}\p{N}_.[\]-]+)[^\S\n]*(?:([=:])[^\S\n]*|(?=\n|$))/uy;
const NOTHING_MORE = /[^\S\n]*(?:#[^\n]*)?(?:\n|$)/y;

/** Splits a `.env` file into its assignments, by Compose's syntax. An error names the line and never quotes it. */
export function parseEnvFile(content: Uint8Array | string, file: string): Assignment[] {
  const text = decodeText(content);
  const assignments: Assignment[] = [];
  let at = 0;
  let line = 1;
  const take = (pattern: RegExp): RegExpExecArray | null => {
    pattern.lastIndex = at;
    const match = pattern.exec(text);
    at += match?.[0].length ?? 0;
    return match;
  };
  const fail = (fact: string): never => {
    throw new Failure("COMPOSE_INVALID", `${file}, line ${line}: ${fact}.`, {
      remedy: 'Write each variable as NAME=value or NAME="value".',
    });
  };
  for (; at < text.length; line++) {
    if (take(NOTHING_MORE)) continue;
    const start = at;
    const [, name = "", separator] = take(NAME) ?? fail("this is not an assignment");
    const value = separator
      ? (valueAt(text, at) ?? fail(`the quote in the value of ${name} is not closed`))
      : undefined;
    at += value?.length ?? 0;
    const firstLine = line;
    line += (value ?? "").split("\n").length - 1;
    if (!take(NOTHING_MORE)) fail(`text follows the closing quote of ${name}`);
    assignments.push({ name, value, text: text.slice(start, at).replace(/\n$/, ""), firstLine, lastLine: line });
  }
  return assignments;
}

/** Bytes that cannot be decoded would reach a container as U+FFFD. In a comment they do no harm. */
export function refuseGarbledValues(content: Uint8Array, file: string): void {
  if (isDecodable(content)) return;
  const garbled = parseEnvFile(content, file).find(({ value }) => value?.includes("\uFFFD"));
  if (!garbled) return;
  const fact = `${file}, line ${garbled.firstLine}: the value of ${garbled.name} is not UTF-8.`;
  throw new Failure("COMPOSE_INVALID", fact, { remedy: "Save the file as UTF-8." });
}

function valueAt(text: string, start: number): string | undefined {
  const quote = text[start];
  if (quote !== '"' && quote !== "'") {
    const end = text.indexOf("\n", start);
    return (text.slice(start, end < 0 ? undefined : end).split(" #")[0] ?? "").trimEnd();
  }
  for (let at = start + 1; at < text.length; at += text[at] === "\\" ? 2 : 1) {
    if (text[at] === quote) return text.slice(start, at + 1);
  }
  return undefined;
}

/** The value, where it takes no interpreting: `undefined` when it has a reference or an escape. */
export function literalValue({ value }: Assignment): string | undefined {
  if (value === undefined) return undefined;
  if (value.startsWith("'")) return value.includes("\\") ? undefined : value.slice(1, -1);
  if (value.startsWith('"')) return /[\\$]/.test(value) ? undefined : value.slice(1, -1);
  return value.includes("$") ? undefined : value;
}
