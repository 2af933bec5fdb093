import parse from "semver/functions/parse.js";

/** False when either is no version of tugd's kind, as that of another maker's agent may be. */
export function isOlder(version: string, than: string): boolean {
  const [first, second] = [parse(version), parse(than)];
  return first !== null && second !== null && first.compare(second) < 0;
}
