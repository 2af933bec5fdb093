import { join } from "node:path";
import { parseEnvFile, refuseGarbledValues, TEMPLATE_FILES } from "../../../../bundle/env-template.ts";
import { readFirst } from "../../../../bundle/folder.ts";
import { LIMITS } from "../../../../bundle/limits.ts";
import { projectAssignments } from "../../../../bundle/stack-folder.ts";
import { decodeText } from "../../../../core/decode.ts";
import { Failure, isFailure } from "../../../../core/failure.ts";
import type { SecretValues } from "../../../../core/secret.ts";
import { outsideValues, refuseAltered, refuseModel } from "../refusals/refuse-model.ts";
import { envIncomplete } from "./compose-errors.ts";
import type { ComposeModel } from "./compose-model.ts";
import { envTexts } from "./env-text.ts";
import { type EnvAndModel, type Loaded, loadProject, loadWithPlaceholders, type Variables } from "./load.ts";
import { Project, type ProjectPlace, type RenderTools } from "./project.ts";

export interface RenderRequest extends ProjectPlace {
  /** Only those that the manifest lists are used. `undefined` gives them placeholders, as no node is known. */
  readonly vars: Readonly<Record<string, string>> | undefined;
  /** These of them get placeholders all the same. */
  readonly unknownVars?: readonly string[];
  /** `undefined` before the lease: they get placeholders, and the model is good for its refusals alone. */
  readonly secrets: SecretValues | undefined;
}

export interface Rendered {
  /**
   * Holds secret values, with `$` unescaped. Every path into the bundle is absolute, under `projectDir`. With
   * placeholders it has no services when Compose cannot resolve it without the real values.
   */
  readonly model: ComposeModel;
  readonly envText: string;
  readonly projectDir: string;
}

/** Resolves a bundle into Compose's model, or refuses it. No refusal quotes a secret. */
export async function renderModel(tools: RenderTools, request: RenderRequest): Promise<Rendered> {
  const project = new Project(tools, request);
  const variables = await variablesOf(project, request);
  await project.layOut();
  // First, so that the real `.env` is the one that stays in the project.
  const outside = request.config.trusted_keys ? outsideValues(request.bundle.manifest, variables) : undefined;
  const asSigned = outside?.size ? await loadWithPlaceholders(project, { ...variables, hidden: outside }) : undefined;

  const withSecrets = request.secrets !== undefined && request.secrets.size > 0;
  const { loaded, envText } = withSecrets
    ? await loadWithSecrets(project, variables)
    : await loadWithPlaceholders(project, variables);
  if (loaded) {
    if (asSigned) refuseAltered(asSigned.loaded?.model, loaded.model);
    const withPlaceholders = !withSecrets && variables.hidden.size > 0;
    await refuseModel(project, loaded, { config: request.config, withSecrets, withPlaceholders });
  }
  return { model: loaded?.model ?? { name: request.stack, services: {} }, envText, projectDir: project.dir };
}

/** Secrets win over vars, vars over `publish --var`, and that over the template. */
async function variablesOf(project: Project, request: RenderRequest): Promise<Variables> {
  const { stack, vars, unknownVars, secrets } = request;
  const { disk, bundle } = project;
  const { manifest } = bundle;
  const home = join(bundle.dir, manifest.folder ?? "");
  const file = await readFirst(disk, home, TEMPLATE_FILES, LIMITS.settingsBytes);
  if (file) refuseGarbledValues(file.content, file.file);
  if (file) project.noteTemplate({ name: file.file, text: decodeText(file.content) });
  const template = file ? parseEnvFile(file.content, file.file) : [];
  const given = new Map(Object.entries(manifest.values));
  const hidden = new Map<string, string | undefined>();
  for (const name of manifest.vars) {
    const inBundle = given.has(name) || template.some((line) => line.name === name && line.value);
    if (unknownVars?.includes(name)) hidden.set(name, undefined);
    else if (vars && Object.hasOwn(vars, name)) given.set(name, vars[name] ?? "");
    else if (!vars && !inBundle) hidden.set(name, undefined);
  }
  for (const { var: name } of manifest.entries) {
    const value = secrets?.get(name)?.reveal();
    if (secrets && value === undefined) throw envIncomplete([name]);
    hidden.set(name, value);
  }
  const fallbacks = await projectAssignments({ disk, top: bundle.dir, home }, manifest.compose_files);
  return withProjectName({ template, fallbacks, given, hidden }, stack);
}

/** Where `stack` overrules COMPOSE_PROJECT_NAME, Compose 2.26 would still fill in the variable, and later ones the name. */
function withProjectName(variables: Variables, stack: string): Variables {
  const { template, fallbacks, given, hidden } = variables;
  const name = "COMPOSE_PROJECT_NAME";
  if (![...template, ...fallbacks].some((line) => line.name === name) && !given.has(name) && !hidden.has(name))
    return variables;
  const without = <T>(values: ReadonlyMap<string, T>): Map<string, T> =>
    new Map([...values].filter(([key]) => key !== name));
  return {
    template: [...parseEnvFile(`${name}=${stack}`, ""), ...template.filter((line) => line.name !== name)],
    fallbacks,
    given: without(given),
    hidden: without(hidden),
  };
}

/** Compose's errors quote values, whole or in part. So a failure is told in the words of a run without the secrets. */
async function loadWithSecrets(project: Project, variables: Variables): Promise<EnvAndModel & { loaded: Loaded }> {
  const secrets = [...variables.hidden].map(([name, value]): [string, string] => [name, value ?? ""]);
  const env = envTexts(variables, new Map([...variables.given, ...secrets]));
  const result = await loadProject(project, env).catch((error: unknown) => {
    if (isFailure(error, "COMPOSE_INVALID", "ENV_INCOMPLETE")) return { failure: error };
    throw error;
  });
  if ("model" in result) return { loaded: result, envText: env.rendered };

  await loadWithPlaceholders(project, variables);
  const { message } = result.failure;
  const names = secrets.map(([name]) => name);
  const empty = secrets.filter(([name, value]) => value === "" && message.includes(name)).map(([name]) => name);
  if (isFailure(result.failure, "ENV_INCOMPLETE")) {
    throw envIncomplete(empty.length > 0 ? empty : ["a variable that the secrets' values call for"]);
  }
  const key = "texts" in result && result.texts.find(({ keys }) => message.includes(keys[2] ?? "\n"))?.keys;
  const place = key ? `, probably at ${key.slice(0, 3).join(".")}` : "";
  throw new Failure("COMPOSE_INVALID", `Compose rejects the stack once its secrets are in${place}.`, {
    remedy: `Its reason is withheld, as it may quote a value. Check that ${names.join(", ")} fit where they are used.`,
  });
}
