import { posix } from "node:path";
import { listOf, mappingOf, servicesOf } from "./compose-files.ts";
import { ENV_FILE, isComposeSetting } from "./env-template.ts";
import { isProjectSetting } from "./project-settings.ts";
import type { StackProject } from "./stack-folder.ts";
import { textsIn } from "./var-defaults.ts";

/** Whether an agent that drops COMPOSE_* and DOCKER_* variables, and reads one `.env`, would give containers other values. */
export function needsAllVariables({ manifest, template, documents, variables }: StackProject): boolean {
  const assignments = template?.assignments ?? [];
  const given = [...manifest.vars, ...Object.keys(manifest.values), ...manifest.entries.map((entry) => entry.var)];
  const own = new Set([...given, ...assignments.map(({ name }) => name)]);
  const services = documents.flatMap(servicesOf).map(([, service]) => service);
  const values = assignments.map(({ value }) => value).join("\n");
  const passedOn = services.flatMap(({ environment }) => Object.keys(mappingOf(environment)));
  // The manifest carries what these mean to Compose, which itself supplies the project's name to Compose files.
  const isRead = (name: string): boolean =>
    values.includes(name) ||
    (name !== "COMPOSE_PROJECT_NAME" && [...textsIn(documents), ...passedOn].some((text) => text.includes(name)));
  const readsRaw = services
    .flatMap(({ env_file }) => listOf(env_file).map(mappingOf))
    .some(({ path, format }) => format === "raw" && posix.basename(String(path)) === ENV_FILE);
  return (
    given.some((name) => /^(COMPOSE|DOCKER)_/.test(name)) ||
    assignments.some(({ name }) => isComposeSetting(name) && (!isProjectSetting(name) || isRead(name))) ||
    [...variables.keys()].some((name) => !own.has(name)) ||
    (readsRaw && given.length > 0)
  );
}
