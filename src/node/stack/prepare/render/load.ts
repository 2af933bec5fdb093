import { resolve } from "node:path";
import { isFailure } from "../../../../core/failure.ts";
import { refuseEscapingMounts, refuseWrittenPaths } from "../refusals/bundle-paths.ts";
import { composeInvalid, refuseUnset } from "./compose-errors.ts";
import { type ComposeModel, parseModel } from "./compose-model.ts";
import type { EnvTexts } from "./env-text.ts";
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
