import { dirname, join } from "node:path";
import { listOf, mappingOf, servicesOf } from "./compose-files.ts";
import { ENV_FILE, isComposeSetting } from "./env-template.ts";
import { cleanRelative, isWithin } from "./paths.ts";
import type { StackFolder } from "./stack-folder.ts";

const INSTEAD: Record<string, string> = {
  COMPOSE_PROJECT_NAME: "stack",
  COMPOSE_FILE: "compose_files",
  COMPOSE_PROFILES: "profiles",
};

/** What an author may not expect of the bundle that this folder makes. */
export function packWarnings(folder: StackFolder): string[] {
  return [...folder.warnings, ...templateWarnings(folder), ...mountWarnings(folder)];
}

function templateWarnings({ template }: StackFolder): string[] {
  if (!template) return [];
  const travels = `${ENV_FILE} is packed, so its values travel in the bundle. Name secrets under \`secrets\` in tugd.yaml instead.`;
  const ignored = template.assignments
    .filter(({ name }) => isComposeSetting(name))
    .map(({ name }) => {
      const instead = INSTEAD[name] ? ` Set \`${INSTEAD[name]}\` in tugd.yaml instead.` : "";
      return `${name} in ${template.file} is ignored: a bundle cannot configure Compose or Docker.${instead}`;
    });
  return [...(template.file === ENV_FILE ? [travels] : []), ...ignored];
}

function mountWarnings({ documents, composeFiles, entries }: StackFolder): string[] {
  const sources = documents
    .flatMap(servicesOf)
    .flatMap(([, service]) => listOf(service.volumes).flatMap(writableSource))
    .flatMap((source) => cleanRelative(join(dirname(composeFiles[0] ?? ""), source)) ?? []);
  return [...new Set(sources)].flatMap((source) => {
    const files = entries.filter(({ kind, path }) => kind !== "folder" && isWithin(path, source));
    if (files.length === 0) return [];
    const which = files.length === 1 ? `${files[0]?.path} is` : `${files[0]?.path} and ${files.length - 1} more are`;
    const remedy = "Mount it with `:ro` if it is configuration, or list it under `data` in tugd.yaml if it is data.";
    return [`${which} packed under the writable mount ./${source}. ${remedy}`];
  });
}

function writableSource(volume: unknown): string[] {
  if (typeof volume === "string") {
    const [source = "", target, options = ""] = volume.split(":");
    return target && source.startsWith(".") && !options.split(",").includes("ro") ? [source] : [];
  }
  const { type, source, read_only } = mappingOf(volume);
  return type === "bind" && typeof source === "string" && !/^[/~$]/.test(source) && read_only !== "true"
    ? [source]
    : [];
}
