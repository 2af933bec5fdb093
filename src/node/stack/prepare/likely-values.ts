// A password in a packed env file is as secret as one from the vault, though nothing names it as one.
import { basename, join } from "node:path";
import { type Assignment, literalValue, parseEnvFile } from "../../../bundle/env-template.ts";
import { isLikelySecret } from "../../../bundle/likely-secrets.ts";
import { LIMITS } from "../../../bundle/limits.ts";
import type { BundleFile } from "../../../bundle/types.ts";
import { attempt } from "../../../core/attempt.ts";
import { decodeText } from "../../../core/decode.ts";
import type { Stack } from "../stack.ts";
import { releasePaths } from "../state/paths.ts";
import { readRelease, releaseDir } from "../state/release-record.ts";
import type { ComposeModel } from "./render/compose-model.ts";
import { readModel } from "./stage/model-file.ts";
import { bundleDir } from "./stage/places.ts";

const ENV_FILE_NAME = /(^|\.)env($|[._-])/;
const MAX_ENV_FILES = 100;
const MIN_LENGTH = 4;

interface Content {
  readonly sha: string;
  readonly model: ComposeModel;
  readonly envText: string;
  readonly envFiles: readonly string[];
}

/** The env files that a container may read for itself, from a mount or its image. Compose's own are in the model. */
export function envFilesOf(files: readonly BundleFile[]): string[] {
  const paths = files.filter(({ kind, path }) => kind === "file" && ENV_FILE_NAME.test(basename(path)));
  const depth = (path: string): number => path.split("/").length;
  return paths
    .map(({ path }) => path)
    .sort((a, b) => depth(a) - depth(b))
    .slice(0, MAX_ENV_FILES);
}

export async function learnLikelyValues(
  { node, paths }: Stack,
  { sha, model, envText, envFiles }: Content,
): Promise<void> {
  const texts = [envText];
  for (const file of envFiles) {
    const path = join(bundleDir(paths, sha), file);
    if (((await node.disk.stat(path))?.size ?? 0) > LIMITS.settingsBytes) continue;
    texts.push(decodeText((await node.disk.read(path)) ?? ""));
  }
  node.redactor.add(...likelyValues(model, texts));
}

export async function learnStoredValues(stack: Stack, id: string): Promise<void> {
  const { node, paths } = stack;
  const [{ sha, env_files = [] }, model, env] = await Promise.all([
    readRelease(node.disk, paths, id),
    readModel(stack, id),
    node.disk.read(releasePaths(releaseDir(paths, id)).env),
  ]);
  await learnLikelyValues(stack, { sha, model, envText: decodeText(env ?? ""), envFiles: env_files });
}

export function likelyValues(model: ComposeModel, envTexts: readonly string[]): string[] {
  const services = Object.values(model.services);
  const variables = [
    ...services.flatMap(({ environment, build }) =>
      [environment, build?.args].flatMap((all) => Object.entries(all ?? {})),
    ),
    ...envTexts.flatMap(assignmentsIn).map((assignment) => [assignment.name, plainValue(assignment)] as const),
  ];
  // To mask `POSTGRES_PASSWORD=postgres` wherever the image or the service is named would give it away.
  const names = [
    model.name,
    ...Object.keys(model.services),
    ...services.flatMap(({ image = "" }) => image.split(/[/:@]/)),
  ];
  const values = variables.flatMap(([name, value]) => (value && isLikelySecret(name, value) ? [value] : []));
  return [...new Set(values)].filter(
    (value) => value.length >= MIN_LENGTH && !names.some((name) => name.includes(value)),
  );
}

/** A program's own env file need not have Compose's syntax throughout. */
function assignmentsIn(text: string): Assignment[] {
  const parsed = (part: string): Assignment[] | undefined => attempt(() => parseEnvFile(part, ""));
  return parsed(text) ?? text.split("\n").flatMap((line) => parsed(line) ?? []);
}

function plainValue(assignment: Assignment): string | undefined {
  const unescaped = (_: string, char: string): string => (char === "n" ? "\n" : char);
  return literalValue(assignment) ?? assignment.value?.replace(/^(["'])(.*)\1$/s, "$2").replace(/\\(.)/g, unescaped);
}
