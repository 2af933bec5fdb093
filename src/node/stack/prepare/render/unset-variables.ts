// A variable with no value takes the image's own out of the container, unless Compose finds one around itself.
import { isComposeSetting } from "../../../../bundle/env-template.ts";
import { ENGINE_VARIABLES } from "../../../../platform/compose/program.ts";
import type { Named } from "./compose-model.ts";

/** What the stack lock, the `docker` program or a wrapper script adds to Compose's environment. */
const ADDED_VARIABLES = /^(TUGD_\w+|OTEL_\w+|(OLD)?PWD|SHLVL|_)$/;

/** Whether Compose would fill this variable from the environment in which it starts the stack. */
export function takesHostValue([name, value]: [string, string | null]): boolean {
  return value === null && (ENGINE_VARIABLES.test(name) || isComposeSetting(name) || ADDED_VARIABLES.test(name));
}

export function withoutHostValues(variables: Named<string | null>): Named<string | null> {
  return Object.fromEntries(Object.entries(variables).filter((pair) => !takesHostValue(pair)));
}
