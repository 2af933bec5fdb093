import { join, relative } from "node:path";
import { attempt } from "../core/attempt.ts";
import { decodeText } from "../core/decode.ts";
import { type Assignment, ENV_FILE, parseEnvFile } from "./env-template.ts";
import { isLikelySecret, type LikelySecrets, likelySecrets } from "./likely-secrets.ts";
import { LIMITS } from "./limits.ts";
import type { StackFolder } from "./stack-folder.ts";
import { pairsOf } from "./uses/services.ts";
import type { Use } from "./uses/uses.ts";

/** A packed file that Compose takes variables from. */
export interface EnvFile {
  /** On this machine, behind its links. */
  readonly place: string;
  /** From the stack's folder. */
  readonly name: string;
  readonly isTemplate: boolean;
  /** Those that read this very file, and not the `.env` that a node renders. */
  readonly uses: readonly Use[];
  readonly content: Buffer;
  readonly assignments: readonly Assignment[];
  readonly secrets: LikelySecrets;
}

/** The template comes first. */
export async function packedEnvFiles(folder: StackFolder): Promise<EnvFile[]> {
  const { root, tree, template, bundleRoot } = folder;
  const templatePlace = template && (await tree.disk.realPath(join(root, template.file)));
  const readers = new Map<string, Use[]>(templatePlace ? [[templatePlace, []]] : []);
  for (const use of folder.uses.filter((each) => each.role === "env" && !takesRenderedEnv(root, each))) {
    readers.set(use.path, [...(readers.get(use.path) ?? []), use]);
  }
  const sizes = new Map(
    folder.entries.flatMap((it) => (it.kind === "file" ? [[join(bundleRoot, it.path), it.size]] : [])),
  );
  const files: EnvFile[] = [];
  for (const [place, uses] of readers) {
    if ((sizes.get(place) ?? Number.POSITIVE_INFINITY) > LIMITS.settingsBytes) continue;
    const isTemplate = place === templatePlace;
    const content = (await tree.disk.read(place)) ?? Buffer.alloc(0);
    const isRaw = !isTemplate && uses.some((use) => use.isRaw);
    // What is wrong with a file is for the checks to say.
    const assignments = isRaw ? rawAssignments(content) : (attempt(() => parseEnvFile(content, "")) ?? []);
    const secrets = likelySecrets(assignments, isTemplate ? passedOnAsSecrets(folder) : undefined);
    const name = isTemplate && template ? template.file : relative(root, place);
    files.push({ place, name, isTemplate, uses, content, assignments, secrets });
  }
  return files;
}

export function takesRenderedEnv(root: string, { path, links }: Use): boolean {
  return [path, ...links].includes(join(root, ENV_FILE));
}

/** Under `format: raw` all that follows the `=` is the value, as if it stood in single quotes. */
function rawAssignments(content: Buffer): Assignment[] {
  return decodeText(content)
    .split("\n")
    .flatMap((text, index) => {
      const [, name, value] = /^\s*([^#\s=]+)=(.*)$/.exec(text) ?? [];
      return name ? [{ name, value: `'${value}'`, text, firstLine: index + 1, lastLine: index + 1 }] : [];
    });
}

/** With `MYSQL_ROOT_PASSWORD: ${ROOT}`, the variable ROOT holds a secret. */
function passedOnAsSecrets({ services }: StackFolder): Set<string> {
  const pairs = [...services.values()].flatMap((service) => pairsOf(service, "environment"));
  return new Set(
    pairs.flatMap(([key, { value }]) => {
      const name = /^\$\{?(\w+)(:?[-?][^}]*)?\}?$/.exec(String(value))?.[1];
      return name && isLikelySecret(key, name) ? [name] : [];
    }),
  );
}
