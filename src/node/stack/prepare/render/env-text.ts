import { type Assignment, isComposeSetting } from "../../../../bundle/env-template.ts";
import { escapeDotenv } from "../../../../core/text.ts";
import { ENGINE_VARIABLES } from "../../../../platform/compose/program.ts";
import type { Named } from "./compose-model.ts";

export type Values = ReadonlyMap<string, string>;

/** The stack's variables, in the forms in which they are read. */
export interface EnvTexts {
  /** The rendered `.env`, as a release keeps it and a container can mount it. */
  readonly rendered: string;
  /** What Compose fills references from. */
  readonly variables: string;
  /** What a service reads as `env_file: .env`. */
  readonly forServices: string;
}

export interface Templates {
  readonly template: readonly Assignment[];
  /** Of the `.env` beside a Compose file in another folder. They count only for what is still unset. */
  readonly fallbacks: readonly Assignment[];
}

export function envTexts({ template, fallbacks }: Templates, given: Values): EnvTexts {
  const assigned = new Set(remaining(template, given).map(({ name }) => name));
  return {
    rendered: renderEnv(template, given),
    variables: renderEnv([...template, ...fallbacks.filter(({ name }) => !assigned.has(name))], given),
    // No quoting suits both the usual format and `raw`. In both, a bare name takes its value from the variables.
    forServices: asLines([...given.keys(), ...remaining(template, given).map(({ text }) => text)]),
  };
}

/** Given values come first and are escaped, so that Compose fills the template's references from them and takes whatever they hold as text. */
export function renderEnv(template: readonly Assignment[], given: Values): string {
  const sorted = [...given].sort(([a], [b]) => (a < b ? -1 : 1));
  return asLines([
    ...sorted.map(([name, text]) => `${name}="${escapeDotenv(text)}"`),
    ...remaining(template, given).map(({ name, value }) => `${name}=${value}`),
  ]);
}

/** A name with no value asks for the caller's, which a stack never gets. */
function remaining(template: readonly Assignment[], given: Values): Assignment[] {
  return template.filter(({ name, value }) => value !== undefined && !given.has(name));
}

function asLines(lines: readonly string[]): string {
  return lines.map((line) => `${line}\n`).join("");
}

// A variable with no value takes the image's own out of the container, unless Compose finds one around itself.

/** What the stack lock, the `docker` program or a wrapper script adds to Compose's environment. */
const ADDED_VARIABLES = /^(TUGD_\w+|OTEL_\w+|(OLD)?PWD|SHLVL|_)$/;

/** Whether Compose would fill this variable from the environment in which it starts the stack. */
export function takesHostValue([name, value]: [string, string | null]): boolean {
  return value === null && (ENGINE_VARIABLES.test(name) || isComposeSetting(name) || ADDED_VARIABLES.test(name));
}

export function withoutHostValues(variables: Named<string | null>): Named<string | null> {
  return Object.fromEntries(Object.entries(variables).filter((pair) => !takesHostValue(pair)));
}
