import { type Assignment, isComposeSetting } from "../../bundle/env-template.ts";
import { escapeDotenv } from "../../core/text.ts";

export type Values = ReadonlyMap<string, string>;

/**
 * The rendered `.env`. Given values come first and are escaped, so that Compose fills the template's references
 * from them and takes whatever they hold as text.
 */
export function renderEnv(template: readonly Assignment[], given: Values): string {
  const lines = [...given]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([name, text]) => `${name}="${escapeDotenv(text)}"`);
  for (const { name, value } of template) {
    // A name with no value asks for the caller's, which a stack never gets.
    if (value !== undefined && !given.has(name) && !isComposeSetting(name)) lines.push(`${name}=${value}`);
  }
  return lines.map((line) => `${line}\n`).join("");
}
