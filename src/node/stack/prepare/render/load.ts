import { resolve } from "node:path";
import { isFailure } from "../../../../core/failure.ts";
import { refuseEscapingMounts, refuseWrittenPaths } from "../refusals/bundle-paths.ts";
import { composeInvalid, refuseUnset } from "./compose-errors.ts";
import { type ComposeModel, parseModel } from "./compose-model.ts";
import { type EnvTexts, envTexts, type Templates, type Values } from "./env-text.ts";
import { normaliseModel } from "./normalise.ts";
import { interpolate } from "./probe.ts";
import type { Project } from "./project.ts";
import { type Text, variableTexts } from "./references.ts";
import { type ScannedDocument, scanProject } from "./scan.ts";

export interface Loaded {
  readonly model: ComposeModel;
  readonly documents: readonly ScannedDocument[];
}

export interface Rejected {
  /** COMPOSE_INVALID, with Compose's reason. It can quote any variable's value. */
  readonly failure: Error;
  /** The project's texts that have variables, filled in. */
  readonly texts: readonly Text[];
}

/** Has Compose resolve the project with these variables. Throws the refusals that win over COMPOSE_INVALID. */
export async function loadProject(project: Project, env: EnvTexts): Promise<Loaded | Rejected> {
  await project.writeEnv(env);
  const documents = await scanProject(project);
  const { ok, stdout, stderr } = await project.config(project.composeFiles.map((name) => resolve(project.dir, name)));
  refuseUnset(stderr, project);
  if (!ok) {
    // Compose stops at its first complaint, so it may not have come to an unset variable or a stray path.
    const texts = await filledTexts(project, documents);
    await refuseWrittenPaths(project, documents);
    return { failure: composeInvalid(stderr, project), texts };
  }
  const model = parseModel(stdout);
  await refuseEscapingMounts(project, documents, model);
  return { model: await normaliseModel(project, documents, model), documents };
}

async function filledTexts(project: Project, documents: readonly ScannedDocument[]): Promise<Text[]> {
  const all: Text[] = [];
  for (const { document, scope } of documents) {
    // Services first, so that a text which an anchor shares is known by the key where it is used.
    const written = [...variableTexts({ services: document.services, ...document })];
    const texts = written.map(({ text }) => text);
    const filled = await interpolate(project, scope, texts).catch((error: unknown) => {
      if (isFailure(error, "COMPOSE_INVALID")) return texts;
      throw error;
    });
    for (const [index, { keys }] of written.entries()) all.push({ keys, text: filled[index] ?? "" });
  }
  return all;
}

// Placeholders for the secrets and vars that are not known yet, or that must be kept out of an error.

const MARK = "tugdstandin";
const FLAG_KEY =
  /^(privileged|read_only|init|tty|stdin_open|attach|disable|external|internal|attachable|enable_ipv[46]|required|no_cache|pull|nocopy|create_host_path|oom_kill_disable|use_api_socket)$/;
const DURATION_KEY = /^((start_)?interval|timeout|(start|stop_grace)_period|delay|window)$/;
const NUMBER_KEY =
  /^(cpu\w*|mem\w*|(shm_)?size|pids(_limit)?|replicas|scale|retries|max_attempts|expose|mode|priority|oom_score_adj)$/;
/** Sections whose keys are the author's own names. */
const FREE_KEY = /^(environment|labels|args|annotations|options|driver_opts|sysctls|x-.*)$/;

export interface Variables extends Templates {
  readonly given: Values;
  /** The variables that get a placeholder, with the real value where there is one, from which it must differ. */
  readonly hidden: ReadonlyMap<string, string | undefined>;
}

export interface EnvAndModel {
  /** Absent when Compose rejected what may be only a placeholder, so that nothing can be said yet. */
  readonly loaded: Loaded | undefined;
  readonly envText: string;
}

export function hasPlaceholder(value: unknown): boolean {
  return (JSON.stringify(value) ?? "").toLowerCase().includes(MARK);
}

/** Loads the project with a word for each hidden variable; if Compose wants a port or the like, then with those. */
export async function loadWithPlaceholders(project: Project, variables: Variables): Promise<EnvAndModel> {
  const { given, hidden } = variables;
  const attempt = async (placeholders: Values): Promise<{ result: Loaded | Rejected; envText: string }> => {
    const env = envTexts(variables, new Map([...given, ...placeholders]));
    const result = await loadProject(project, env).catch((error: unknown) => {
      if (isFailure(error, "COMPOSE_INVALID")) return { failure: error, texts: [] };
      throw error;
    });
    return { result, envText: env.rendered };
  };
  const words = new Map([...hidden.keys()].map((name, index) => [name, `${MARK}${index}x`]));
  let { result, envText } = await attempt(words);
  if ("model" in result) return { loaded: result, envText };

  if (hidden.size === 0) throw result.failure;
  const uses = result.texts.filter(({ text, keys }) => hasPlaceholder(text) && !keys.some((key) => FREE_KEY.test(key)));
  const fitting = [...words].map(([name, word]): [string, string] => {
    const fits = uses.filter(({ text }) => text.includes(word)).flatMap((use) => valuesThatFit(word, use));
    return [name, fits.find((value) => value !== hidden.get(name)) ?? word];
  });
  if (fitting.some(([name, value]) => value !== words.get(name)))
    ({ result, envText } = await attempt(new Map(fitting)));
  if ("model" in result) return { loaded: result, envText };

  const { message } = result.failure;
  if (hasPlaceholder(message) || uses.some((use) => mayConcern(message, use))) return { loaded: undefined, envText };
  throw result.failure;
}

/** Two values of the type that Compose wants in this place, or none if any text will do. */
function valuesThatFit(word: string, { keys, text }: Text): string[] {
  const key = keys.at(-1) ?? "";
  const isAddress = key === "host_ip" || (key === "ports" && text.startsWith(`${word}:`) && text.split(":").length > 2);
  if (isAddress) return ["127.0.0.61", "127.0.0.62"];
  if (key === "protocol" || (key === "ports" && text.endsWith(`/${word}`))) return ["tcp", "udp"];
  if (FLAG_KEY.test(key)) return ["false", "true"];
  if (key === "pull_policy") return ["missing", "always"];
  if (DURATION_KEY.test(key)) return text === word ? ["61s", "62s"] : ["61", "62"];
  if (NUMBER_KEY.test(key) || keys.includes("ports") || keys.includes("ulimits")) return ["61", "62"];
  return key === "volumes" && text.startsWith(word) ? [text.includes(":") ? `./${word}` : `/${word}`] : [];
}

/** Whether Compose's complaint names the key that holds a placeholder, or a port when that is a port. */
function mayConcern(message: string, { keys }: Text): boolean {
  const key = keys[0] === "services" ? keys[2] : keys[0];
  if (key === "ports") return /\bports?\b|Port|IP address|\bproto/.test(message);
  return key !== undefined && message.split(/[^\w]+/).includes(key);
}
