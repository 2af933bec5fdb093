import { VARIABLE_NAME } from "../core/names.ts";
import { type Assignment, literalValue } from "./env-template.ts";

const SECRET_NAME =
  /PASSW(OR)?D|PASSPHRASE|SECRET|TOKEN|CREDENTIAL|APIKEY|(?<!BY|COM|SUR)(PASS|(?<!OLD)PWD)\d*(_|$)|(^|_)(PW|KEY|SALT|PEPPER|DB_?PW|DBROOT)(_|$)|(ACCESS|APP|AUTH|ENCRYPTION|LICEN[SC]E|MASTER|PRIVATE)KEY/i;
/** Names that are about a secret without being one. */
const ABOUT_SECRET =
  /PUBLIC|_(FILE|PATH|DIR|URL|URI|ID|NAME|TTL|LENGTH|SIZE|TYPE|ENABLED|EXPIR[A-Z]*(_IN)?|LIFETIME|TIMEOUT|SCHEME|ALGORITHM|METHOD|POLICY|HEADER|PREFIX)$|PROXY_?PASS$/i;
const SECRET_VALUE = /:\/\/[^/\s:@]*:[^/\s@$]+@|-----BEGIN [A-Z ]*PRIVATE KEY/;
/** A switch, or the path of a file that holds the secret. */
const NO_SECRET = /^(|true|false|yes|no|y|n|on|off|0|1|\.\.?\/[\w./-]+|\/(run|etc|var)\/[\w./-]+)$/i;

export interface LikelySecrets {
  readonly values: ReadonlyMap<string, string>;
  /** Names whose value only Compose can read exactly, or that a manifest cannot hold. */
  readonly byHand: readonly string[];
}

export function isLikelySecret(name: string, value: string): boolean {
  const byName = SECRET_NAME.test(name) && !ABOUT_SECRET.test(name);
  return (byName || SECRET_VALUE.test(value)) && !NO_SECRET.test(value);
}

/** `known` names hold a secret whatever they are called. */
export function likelySecrets(
  assignments: readonly Assignment[],
  known: ReadonlySet<string> = new Set(),
): LikelySecrets {
  const values = new Map<string, string>();
  const byHand: string[] = [];
  for (const [name, assignment] of new Map(assignments.map((last) => [last.name, last]))) {
    const { value = "" } = assignment;
    const literal = literalValue(assignment);
    if (!isLikelySecret(known.has(name) ? "SECRET" : name, literal ?? value)) continue;
    const canBeNamed = VARIABLE_NAME.test(name) && !/^(COMPOSE|DOCKER)_/.test(name);
    if (literal !== undefined && canBeNamed) values.set(name, literal);
    else if (!/^"?\$\{?\w+(:?\?[^}]*)?\}?"?$/.test(value)) byHand.push(name);
  }
  return { values, byHand };
}
