import { VARIABLE_NAME } from "../core/names.ts";
import { decodeText } from "../core/text.ts";
import { type Assignment, literalValue } from "./env-template.ts";

const SECRET_NAME = /PASSW(OR)?D|PASSPHRASE|SECRET|TOKEN|CREDENTIAL|APIKEY|(^|_)(PASS|PWD?|KEY|SALT)(_|$)/i;
/** Names that are about a secret without being one. */
const ABOUT_SECRET =
  /PUBLIC|_(FILE|PATH|DIR|URL|URI|ID|NAME|TTL|LENGTH|SIZE|TYPE|ENABLED|EXPIR[A-Z]*(_IN)?|LIFETIME)$/i;
const SECRET_VALUE = /:\/\/[^/\s:@]*:[^/\s@$]+@|-----BEGIN [A-Z ]*PRIVATE KEY/;
const NO_SECRET = /^(|true|false|yes|no)$/i;

export interface LikelySecrets {
  readonly values: ReadonlyMap<string, string>;
  /** Names whose value only Compose can read exactly, or that a manifest cannot hold. */
  readonly byHand: readonly string[];
}

export function isLikelySecret(name: string, value: string): boolean {
  const byName = SECRET_NAME.test(name) && !ABOUT_SECRET.test(name);
  return (byName || SECRET_VALUE.test(value)) && !NO_SECRET.test(value);
}

export function likelySecrets(assignments: readonly Assignment[]): LikelySecrets {
  const values = new Map<string, string>();
  const byHand: string[] = [];
  for (const [name, assignment] of new Map(assignments.map((last) => [last.name, last]))) {
    const { value = "" } = assignment;
    const literal = literalValue(assignment);
    if (!isLikelySecret(name, literal ?? value)) continue;
    const canBeNamed = VARIABLE_NAME.test(name) && !/^(COMPOSE|DOCKER)_/.test(name);
    if (literal !== undefined && canBeNamed) values.set(name, literal);
    else if (!/^"?\$\{?\w+\}?"?$/.test(value)) byHand.push(name);
  }
  return { values, byHand };
}

/** A `.env` file's text without these assignments. Its comments and line endings stay. */
export function withoutAssignments(content: Buffer, assignments: readonly Assignment[]): string {
  const isDropped = (line: number): boolean => assignments.some((it) => it.firstLine <= line && line <= it.lastLine);
  const lines = decodeText(content).split("\n");
  return lines.filter((_, index) => !isDropped(index + 1)).join(content.includes("\r\n") ? "\r\n" : "\n");
}
