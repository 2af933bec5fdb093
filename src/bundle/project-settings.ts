// The variables with which a `.env` tells Compose what the project is. Packing writes what they say into the manifest.
import { Failure } from "../core/failure.ts";
import { STACK_NAME } from "../core/names.ts";
import type { KnownValues } from "./interpolation.ts";
import { cleanRelative, quoted } from "./paths.ts";

/** Each with the key of tugd.yaml that wins over it, as Compose's flag does. */
const PROJECT_SETTINGS = {
  COMPOSE_PROJECT_NAME: "stack",
  COMPOSE_PROFILES: "profiles",
  COMPOSE_FILE: "compose_files",
  COMPOSE_PATH_SEPARATOR: "compose_files",
} as const;

export function isProjectSetting(name: string): name is keyof typeof PROJECT_SETTINGS {
  return Object.hasOwn(PROJECT_SETTINGS, name);
}

export function projectNameIn(values: KnownValues): string | undefined {
  const name = settingIn(values, "COMPOSE_PROJECT_NAME");
  if (name === "" || STACK_NAME.test(name)) return name || undefined;
  throw new Failure("COMPOSE_INVALID", "COMPOSE_PROJECT_NAME is not a valid project name.", {
    remedy: "Use up to 128 lower-case letters, digits, `-` and `_`, starting with a letter or digit.",
  });
}

export function profilesIn(values: KnownValues): string[] {
  return settingIn(values, "COMPOSE_PROFILES")
    .split(",")
    .flatMap((profile) => profile.trim() || []);
}

/** None if Compose would look for its usual files. */
export function composeFilesIn(values: KnownValues): string[] {
  const list = settingIn(values, "COMPOSE_FILE");
  if (list === "") return [];
  const separator = settingIn(values, "COMPOSE_PATH_SEPARATOR") || ":";
  const files = list.split(separator);
  if (files.every((file) => file !== "" && file === file.trim()))
    return files.map((file) => cleanRelative(file) || file);
  throw new Failure("COMPOSE_INVALID", "COMPOSE_FILE has an empty name, or one with a space around it.", {
    remedy: `Put only ${quoted(separator)} between its files.`,
  });
}

function settingIn(values: KnownValues, name: keyof typeof PROJECT_SETTINGS): string {
  const value = values.get(name);
  if (value !== null) return value ?? "";
  throw new Failure("MANIFEST_INVALID", `${name} must be known when the stack is packed.`, {
    remedy: `Give it a value that needs no secret, var or missing variable, or set \`${PROJECT_SETTINGS[name]}:\` in tugd.yaml.`,
  });
}

/** For a stack that exists under the name which its folder gave before tugd followed these variables. */
export function renamed(formerName: string, name: string, where: string): Failure {
  const fact = `This folder is the stack ${formerName} ${where}, but its COMPOSE_* variables name it ${name}, which would leave that stack and its data behind.`;
  return new Failure("MANIFEST_INVALID", fact, {
    remedy: `Add \`stack: ${formerName}\` to tugd.yaml to go on with that stack, or \`stack: ${name}\` for a separate one.`,
  });
}
