import { Failure } from "./failure.ts";

/** Compose's rule for project names. */
export const STACK_NAME = /^[a-z0-9][a-z0-9_-]{0,127}$/;
/** Nodes and environments. They become parts of paths and URLs. */
export const ID = /^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$/;
export const SHA = /^[0-9a-f]{64}$/;
export const PUBLIC_KEY = /^ed25519:[\w-]{43}$/;
export const VARIABLE_NAME = /^[A-Za-z_][A-Za-z0-9_]*$/;

/** Makes a project name from a folder's name, as Compose does. */
export function normaliseStackName(name: string): string {
  return name
    .toLowerCase()
    .replace(/[^a-z0-9_-]/g, "")
    .replace(/^[_-]+/, "");
}

export function checkStackName(name: string): string {
  if (STACK_NAME.test(name)) return name;
  throw new Failure("USAGE", `${JSON.stringify(name)} is not a valid stack name.`, {
    remedy: "Use up to 128 lower-case letters, digits, `-` and `_`, starting with a letter or digit.",
  });
}
