import { join } from "node:path";
import { type Document, isMap, parseDocument, stringify } from "yaml";
import { Failure } from "../core/failure.ts";
import { shellWord } from "../core/shell.ts";
import { decodeText } from "../core/text.ts";
import type { Disk } from "../system/disk.ts";
import { editedYaml } from "../system/yaml-file.ts";
import { withoutAssignments } from "./likely-secrets.ts";
import type { Manifest } from "./manifest.ts";
import { packedUnderWritableMounts } from "./pack-warnings.ts";
import { SECRETS_FILE } from "./select-files.ts";
import type { StackFolder } from "./stack-folder.ts";

/** A first tugd.yaml. It pins the name, which would otherwise change with the folder's. */
export function firstSettings(folder: StackFolder): string {
  const mounts = packedUnderWritableMounts(folder).flatMap(({ source }) => (source ? [`./${source}`] : []));
  return `${stringify({ stack: folder.manifest.stack })}
# Remove the \`#\` from what you need.
# secrets:                   # variable: where its value lives in the vault
#   DB_PASSWORD: {path: db, key: password}
# vars: [SITE_NAME]          # may be set per environment or node with \`tugd var set\`
# jobs: [migrate]            # services that run once per bundle, before the others are replaced
# data: [${mounts.join(", ") || "./pgdata"}]  # what containers write: never packed
# healthy_timeout_s: 120
`;
}

/** Each variable has a path of its own, so that `tugd secret set` needs no `--key`. */
function secretPath(stack: string, name: string): string {
  return `${stack}/${name}`;
}

/** Stores a variable's value where a node will look for it, which tugd.yaml may say already. */
export function storeCommand({ stack, entries }: Manifest, name: string): string {
  const { path = secretPath(stack, name), key = "value" } = entries.find((entry) => entry.var === name) ?? {};
  return `tugd secret set ${shellWord(path)} --env ENV${key === "value" ? "" : ` --key ${shellWord(key)}`}`;
}

export function withSecrets(settings: string, stack: string, names: Iterable<string>): string {
  const document: Document = parseDocument(settings, { schema: "failsafe" });
  if (!isMap(document.contents)) document.contents = document.createNode({});
  if (!isMap(document.get("secrets"))) document.set("secrets", document.createNode({}));
  for (const name of names) {
    const place = document.createNode({ path: secretPath(stack, name) }, { flow: true });
    if (!document.hasIn(["secrets", name])) document.setIn(["secrets", name], place);
  }
  return editedYaml(document, "MANIFEST_INVALID", "tugd.yaml", { flowCollectionPadding: false });
}

/** Bytes that cannot be decoded would be lost, from the values that move and from those that stay. */
export async function refuseUndecodable(disk: Disk, { root, template }: StackFolder): Promise<void> {
  if (!template || !decodeText((await disk.read(join(root, template.file))) ?? "").includes("\uFFFD")) return;
  throw new Failure("INPUT_INVALID", `${template.file} is not UTF-8.`, {
    remedy: "Save it as UTF-8, and run this again.",
  });
}

/** Saves the values where neither Git nor a bundle takes them. It comes first, so that no crash can lose one. */
export async function saveSecrets(disk: Disk, root: string, values: ReadonlyMap<string, string>): Promise<void> {
  const path = join(root, SECRETS_FILE);
  const saved = parseSaved(await disk.read(path));
  const clash = [...values].find(([name, value]) => Object.hasOwn(saved, name) && saved[name] !== value);
  if (clash) throw unusable(`already has another value for ${clash[0]}`);
  const ignored = decodeText((await disk.read(join(root, ".gitignore"))) ?? "");
  if (!ignored.split("\n").includes(`/${SECRETS_FILE}`)) {
    await rewrite(disk, join(root, ".gitignore"), `${ignored.replace(/[^\n]$/, "$&\n")}/${SECRETS_FILE}\n`);
  }
  await disk.write(path, `${JSON.stringify({ ...saved, ...Object.fromEntries(values) }, null, 2)}\n`, 0o600);
}

export async function dropFromTemplate(disk: Disk, { root, template }: StackFolder, names: string[]): Promise<void> {
  if (!template) return;
  const path = join(root, template.file);
  const dropped = template.assignments.filter(({ name }) => names.includes(name));
  await rewrite(disk, path, withoutAssignments((await disk.read(path)) ?? Buffer.alloc(0), dropped));
}

/** Replaces an author's file, behind its link if it is one, and keeps its mode. */
export async function rewrite(disk: Disk, path: string, text: string): Promise<void> {
  const real = (await disk.realPath(path)) ?? path;
  await disk.write(real, text, (await disk.stat(real))?.mode ?? 0o644);
}

function parseSaved(content: Buffer | undefined): Record<string, unknown> {
  try {
    return { ...JSON.parse(decodeText(content ?? "{}")) };
  } catch {
    throw unusable("is not JSON");
  }
}

function unusable(fact: string): Failure {
  return new Failure("INPUT_INVALID", `${SECRETS_FILE} ${fact}.`, { remedy: "Move it away, and run this again." });
}
