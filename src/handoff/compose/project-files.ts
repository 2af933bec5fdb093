import { join, resolve } from "node:path";
import { literalValue, parseEnvFile } from "../../bundle/env-template.ts";
import { SECRETS_FILE } from "../../bundle/select-files.ts";
import { readSecretsFile } from "../../node/credentials/local-secrets.ts";
import { WORKING_DIR_LABEL } from "../../node/stack/prepare/refusals/ownership.ts";
import { type ComposeModel, parseModel } from "../../node/stack/prepare/render/compose-model.ts";
import { renderEnv } from "../../node/stack/prepare/render/env-text.ts";
import type { Stack } from "../../node/stack/stack.ts";
import { CONFIG_TIMEOUT_MS, requireFinished } from "../../platform/compose/compose.ts";
import type { Container } from "../../platform/engine/engine.ts";
import { scratchDisk, withWorkDir } from "../../platform/work-dir.ts";

const FILES_LABEL = "com.docker.compose.project.config_files";
const ENV_FILES_LABEL = "com.docker.compose.project.environment_file";

/** What the files that a project was started from say today, which need not be what runs. */
export interface ProjectFiles {
  readonly model: ComposeModel;
  /** The plain values of its `.env`. */
  readonly variables: Readonly<Record<string, string>>;
}

interface Invocation {
  readonly folder: string;
  readonly files: readonly string[];
  readonly envFiles: readonly string[];
}

/** One entry for each way in which Compose was called, as far as its files are still there and valid. */
export async function readProjectFiles(stack: Stack, containers: readonly Container[]): Promise<ProjectFiles[]> {
  const invocations = new Map(containers.flatMap(invocationOf).map((call) => [JSON.stringify(call), call]));
  const read = await Promise.all([...invocations.values()].map((call) => resolveFiles(stack, call)));
  return read.filter((files) => files !== undefined);
}

function invocationOf({ labels }: Container): Invocation[] {
  const folder = labels[WORKING_DIR_LABEL];
  if (!folder) return [];
  // Compose 1 wrote relative paths.
  const paths = (label: string): string[] =>
    (labels[label] ?? "").split(",").flatMap((path) => (path ? [resolve(folder, path)] : []));
  return paths(FILES_LABEL).length > 0 ? [{ folder, files: paths(FILES_LABEL), envFiles: paths(ENV_FILES_LABEL) }] : [];
}

async function resolveFiles(stack: Stack, call: Invocation): Promise<ProjectFiles | undefined> {
  const envFiles = call.envFiles.length > 0 ? call.envFiles : [join(call.folder, ".env")];
  const model = await modelOf(stack, call);
  const files = model ? { model, variables: {} } : await withMovedSecrets(stack, { ...call, envFiles });
  if (!files) return undefined;
  const variables: Record<string, string> = {};
  for (const path of envFiles) {
    const assignments = await stack.node.disk
      .read(path)
      .then((content) => parseEnvFile(content ?? "", path))
      .catch(() => []);
    for (const assignment of assignments) {
      const value = literalValue(assignment);
      if (value !== undefined) variables[assignment.name] = value;
    }
  }
  return { model: files.model, variables: { ...variables, ...files.variables } };
}

/** Once `tugd init` has moved a project's secrets out, Compose reads it only with them. */
async function withMovedSecrets(stack: Stack, call: Invocation): Promise<ProjectFiles | undefined> {
  const { disk } = stack.node;
  const values = await readSecretsFile(disk, join(call.folder, SECRETS_FILE))
    .then(({ names, secretOf }) => new Map(names.map((name) => [name, secretOf(name).reveal()])))
    .catch(() => undefined);
  if (!values) return undefined;
  return withWorkDir("adopt", async (workDir) => {
    const secrets = join(workDir, "secrets.env");
    await scratchDisk.write(secrets, renderEnv([], values));
    const envFiles = [secrets];
    for (const path of call.envFiles) if (await disk.stat(path)) envFiles.push(path);
    const model = await modelOf(stack, { ...call, envFiles });
    return model && { model, variables: Object.fromEntries(values) };
  });
}

async function modelOf(
  { node, name }: Stack,
  { folder, files, envFiles }: Invocation,
): Promise<ComposeModel | undefined> {
  const args = [
    ...["--project-directory", folder, "--profile", "*"],
    ...files.flatMap((file) => ["--file", file]),
    ...envFiles.flatMap((file) => ["--env-file", file]),
    ...["config", "--format", "json"],
  ];
  // Its complaints can quote values that nobody has told the redactor yet, so they go nowhere.
  const result = await node.compose.run({ project: name, args, reach: "files", timeoutMs: CONFIG_TIMEOUT_MS });
  const { ok, stdout } = requireFinished(result, "read the project's files");
  return ok ? parseModel(stdout) : undefined;
}
