import { relative } from "node:path";
import { someOf } from "../core/text.ts";
import { packedEnvFiles } from "./env-files.ts";
import { ENV_FILE } from "./env-template.ts";
import { isPlaceholder } from "./file-kinds.ts";
import { isWithin } from "./paths.ts";
import type { StackFolder } from "./stack-folder.ts";
import { writtenPath } from "./stack-paths.ts";

/** What an author may not expect of the bundle that this folder makes. `tugd init` settles all but the first kind. */
export async function packWarnings(folder: StackFolder): Promise<string[]> {
  return [...folder.warnings, ...(await secretsWarning(folder)), ...(await mountsWarning(folder))];
}

/** `init` always writes `data`, so a tugd.yaml that has the key has been through its questions. */
function isSettled({ settings }: StackFolder): boolean {
  return settings.data !== undefined;
}

async function secretsWarning(folder: StackFolder): Promise<string[]> {
  const found: string[] = [];
  for (const { name, place, secrets } of await packedEnvFiles(folder)) {
    const names = [...secrets.values.keys(), ...secrets.byHand];
    if (names.length === 0 || (await folder.rules.verdict(place, false)) === "shipped") continue;
    found.push(`${someOf(names)} in ${name}`);
  }
  if (found.length > 0) {
    return [
      `These look like secrets, and travel in the bundle: ${found.join("; ")}. \`tugd init\` moves them out; \`!FILE\` in .tugdignore ships a file as it is.`,
    ];
  }
  return folder.template?.file === ENV_FILE && !isSettled(folder)
    ? [`${ENV_FILE} is packed, so its values travel in the bundle. \`tugd init\` looks for secrets among them.`]
    : [];
}

async function mountsWarning(folder: StackFolder): Promise<string[]> {
  const { bundleRoot, entries, rules, unpacked } = folder;
  const files = entries.filter(({ kind, path }) => kind !== "folder" && !isPlaceholder(path));
  const seeded: string[] = [];
  for (const { path, place, looksLikeData } of new Map(folder.writableMounts.map((it) => [it.path, it])).values()) {
    const isOpen = looksLikeData ? (await rules.verdict(place, true)) !== "shipped" : !isSettled(folder);
    const inner = relative(bundleRoot, place);
    if (isOpen && files.some((file) => isWithin(file.path, inner))) seeded.push(writtenPath(path));
  }
  const ignored = unpacked.filter(({ isNeeded }) => !isNeeded).map(({ line }) => line);
  const facts = [
    ...(seeded.length > 0 ? [`Files are packed under writable mounts, where data may lie: ${someOf(seeded)}.`] : []),
    ...(ignored.length > 0 ? [`Left out of writable mounts, as Git ignores them: ${someOf(ignored)}.`] : []),
  ];
  return facts.length > 0 ? [`${facts.join(" ")} \`tugd init\` asks what is to be shipped and what is \`data\`.`] : [];
}
