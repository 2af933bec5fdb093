// Compose reads `.env`, and a node the first of the template files. A folder with both has to say which is meant.
import { join } from "node:path";
import { attempt } from "../core/attempt.ts";
import type { Disk } from "../platform/disk.ts";
import { type Assignment, ENV_FILE, parseEnvFile, TEMPLATE_FILES } from "./env-template.ts";
import { readFirst } from "./folder.ts";
import type { IgnoreRules } from "./ignore-rules.ts";
import { envValues, type KnownValues } from "./interpolation.ts";
import { LIMITS } from "./limits.ts";
import type { Unpacked } from "./not-packed.ts";

export interface Template {
  readonly file: string;
  readonly content: Buffer;
  readonly assignments: readonly Assignment[];
}

export async function readTemplate(disk: Disk, root: string, rules: IgnoreRules): Promise<Template | undefined> {
  const shipsEnv = (await rules.verdict(join(root, ENV_FILE), false)) === "shipped";
  const env = await readFirst(
    disk,
    root,
    shipsEnv ? TEMPLATE_FILES.toReversed() : TEMPLATE_FILES,
    LIMITS.settingsBytes,
  );
  return env && { ...env, assignments: parseEnvFile(env.content, env.file) };
}

/** A `.env` that gives Compose other values than the template gives a node. The `given` ones come from neither. */
export async function overruledEnv(
  disk: Disk,
  { root, rules, template }: { root: string; rules: IgnoreRules; template: Template | undefined },
  given: KnownValues,
): Promise<Unpacked | undefined> {
  const place = join(root, ENV_FILE);
  if (!template || template.file === ENV_FILE || (await rules.verdict(place, false)) === "left out") return undefined;
  const env = await readFirst(disk, root, [ENV_FILE], LIMITS.settingsBytes);
  if (!env) return undefined;
  const onNode = envValues(template.assignments, given);
  const here = attempt(() => envValues(parseEnvFile(env.content, env.file), given));
  if (here && [...here].every(([name, value]) => onNode.get(name) === value)) return undefined;
  const by = "variables for Compose";
  return { place, line: `/${ENV_FILE}`, why: "beside a template", by, isNeeded: true, isWritable: false };
}
