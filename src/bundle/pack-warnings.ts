import { join } from "node:path";
import { listOf, mappingOf, servicesOf } from "./compose-files.ts";
import { ENV_FILE } from "./env-template.ts";
import { cleanRelative, isWithin } from "./paths.ts";
import type { StackFolder } from "./stack-folder.ts";

/** What an author may not expect of the bundle that this folder makes. */
export function packWarnings(folder: StackFolder): string[] {
  return [...folder.warnings, ...templateWarnings(folder), ...mountWarnings(folder)];
}

function templateWarnings({ template }: StackFolder): string[] {
  if (template?.file !== ENV_FILE) return [];
  const travels = `${ENV_FILE} is packed, so its values travel in the bundle. Name secrets under \`secrets\` in tugd.yaml instead.`;
  return [travels];
}

function mountWarnings(folder: StackFolder): string[] {
  return packedUnderWritableMounts(folder).map(({ source, paths }) => {
    const which = paths.length === 1 ? `${paths[0]} is` : `${paths[0]} and ${paths.length - 1} more are`;
    const remedy = "Mount it with `:ro` if it is configuration, or list it under `data` in tugd.yaml if it is data.";
    return `${which} packed under the writable mount ./${source}. ${remedy}`;
  });
}

export function packedUnderWritableMounts(folder: StackFolder): { source: string; paths: string[] }[] {
  const sources = folder.documents.flatMap(({ document, base }) =>
    servicesOf(document)
      .flatMap(([, service]) => listOf(service.volumes).flatMap(writableSource))
      .flatMap((source) => cleanRelative(join(base, source)) ?? []),
  );
  const files = folder.entries.filter(({ kind }) => kind !== "folder").map(({ path }) => path);
  return [...new Set(sources)]
    .map((source) => ({ source, paths: files.filter((path) => isWithin(path, source)) }))
    .filter(({ paths }) => paths.length > 0);
}

/** Of a source such as `${DATA:-./data}`, the default counts. */
function writableSource(volume: unknown): string[] {
  if (typeof volume === "string") {
    const [source = "", target, options = ""] = volume.replace(/^\$\{\w+:?-(\.[^}]*)\}/, "$1").split(":");
    return target && source.startsWith(".") && !options.split(",").includes("ro") ? [source] : [];
  }
  const { type, source, read_only } = mappingOf(volume);
  return type === "bind" && typeof source === "string" && !/^[/~$]/.test(source) && read_only !== "true"
    ? [source]
    : [];
}
