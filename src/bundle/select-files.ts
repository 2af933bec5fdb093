import { basename, join, relative } from "node:path";
import { decodeText } from "../core/text.ts";
import type { Disk } from "../system/disk.ts";
import { ENV_FILE, TEMPLATE_FILES } from "./env-template.ts";
import { readFolder } from "./folder.ts";
import { IgnoreRules } from "./ignore-rules.ts";
import { invalidBundle, LIMITS, pastLimit } from "./limits.ts";
import { MANIFEST_FILE } from "./manifest.ts";
import { outerIgnoreWarnings } from "./outer-ignores.ts";
import { KEY_FILE_HEADING, SIGNATURE_FILE } from "./signature.ts";
import type { Entry } from "./types.ts";

/** What `tugd pack` calls its output by default. An earlier one in the folder must not change the next sha. */
export const BUNDLE_SUFFIX = ".tugd.tgz";
/** Where `tugd init` puts the secrets that it takes out of `.env`. */
export const SECRETS_FILE = "tugd.secrets.json";
/** A key file has 153 bytes; an editor's line endings add a few. */
const KEY_FILE_BYTES = { least: 150, most: 170 };

export interface Selection {
  readonly entries: readonly Entry[];
  readonly warnings: readonly string[];
}

/** What a stack's folder gives to its bundle. `root` is a real path; `leaveOut` holds paths relative to it. */
export async function selectFiles(disk: Disk, root: string, leaveOut: readonly string[]): Promise<Selection> {
  const rules = new IgnoreRules(disk, root);
  const template = await findTemplate(disk, root);
  const warnings: string[] = [];
  const wanted = async (entry: Entry): Promise<boolean> => {
    const { path } = entry;
    if (leaveOut.includes(path) || path.endsWith(BUNDLE_SUFFIX) || basename(path) === SECRETS_FILE) return false;
    if (template.includes(path)) return true;
    // Beside a template, .env is a developer's own: no node reads it, and it tends to hold real secrets.
    if (path === ENV_FILE && template.length > 0) return false;
    if (await rules.ignores(path, entry.kind === "folder")) return false;
    if (path === MANIFEST_FILE || path === SIGNATURE_FILE) {
      throw invalidBundle(`The folder has a ${path}, a name that tugd needs.`, "Move it, or name it in .tugdignore.");
    }
    if (!(await isSigningKey(disk, root, entry))) return true;
    warnings.push(`${path} is a signing key and was left out. Keep it outside the stack's folder.`);
    return false;
  };
  const special = (path: string): void =>
    void warnings.push(`${path} was left out: it is a socket, a pipe or a device, or its name is not UTF-8.`);

  const entries: Entry[] = [];
  for await (const entry of readFolder({ disk, root, wanted, special })) {
    if (entries.push(entry) > LIMITS.entries) throw pastLimit(`${LIMITS.entries} files, folders and links`);
  }
  const files = entries
    .filter(({ kind, path }) => kind !== "folder" && !template.includes(path))
    .map(({ path }) => path);
  return { entries, warnings: [...warnings, ...(await outerIgnoreWarnings(disk, root, files))] };
}

/** The file with the stack's variables and, if that is a link, the file behind it. */
async function findTemplate(disk: Disk, root: string): Promise<string[]> {
  for (const name of TEMPLATE_FILES) {
    const real = await disk.realPath(join(root, name));
    // A folder called .env is a Python environment.
    if (real && (await disk.stat(real))?.kind === "file") return [name, relative(root, real)];
  }
  return [];
}

async function isSigningKey(disk: Disk, root: string, entry: Entry): Promise<boolean> {
  if (entry.kind !== "file" || entry.size < KEY_FILE_BYTES.least || entry.size > KEY_FILE_BYTES.most) return false;
  return decodeText((await disk.read(join(root, entry.path))) ?? "").startsWith(KEY_FILE_HEADING);
}
