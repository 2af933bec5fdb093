import { resolve } from "node:path";
import { isWithin } from "../../../../bundle/paths.ts";
import { bundlePathOf } from "../../../../bundle/stack-paths.ts";
import { Failure, isFailure } from "../../../../core/failure.ts";
import type { ComposeBuild, ComposeModel } from "../render/compose-model.ts";
import { interpolate } from "../render/probe.ts";
import type { Project } from "../render/project.ts";
import { type Reference, referencesOf, relativeMountSource } from "../render/references.ts";
import type { ScannedDocument } from "../render/scan.ts";
import { isRemote, listed, outsideBundle } from "./outside.ts";

/** Something that a check found, with the value that it is about. A value is shown only when that is safe. */
export interface Finding {
  readonly where: string;
  readonly value?: string | undefined;
}

/** For a project that Compose rejects, where only what is written can be judged. */
export async function refuseWrittenPaths(project: Project, documents: readonly ScannedDocument[]): Promise<void> {
  const strays = await writtenStrays(project, documents, ["source", "bind", "short"]).catch((error: unknown) => {
    if (isFailure(error, "COMPOSE_INVALID")) return [];
    throw error;
  });
  if (strays.length > 0) throw outsideBundle(strays.map(({ label }) => label));
}

/** In the model, a relative mount that left the bundle looks like a host path. Only what was written tells them apart. */
export async function refuseEscapingMounts(
  project: Project,
  documents: readonly ScannedDocument[],
  model: ComposeModel,
): Promise<void> {
  const written = documents.flatMap(({ document }) => referencesOf(document)).map(({ text }) => text.split(":")[0]);
  const sources = Object.values(model.services)
    .flatMap(({ volumes = [] }) => volumes)
    .flatMap(({ type, source }) => (type === "bind" && source && !written.includes(source) ? [resolve(source)] : []))
    .filter((source) => project.inner(source) === undefined);
  if (sources.length === 0) return;
  const strays = (await writtenStrays(project, documents, ["bind", "short"])).filter(({ path }) =>
    sources.includes(path),
  );
  if (strays.length > 0) throw outsideBundle(strays.map(({ label }) => label));
}

async function writtenStrays(
  project: Project,
  documents: readonly ScannedDocument[],
  uses: readonly Reference["use"][],
): Promise<{ label: string; path: string }[]> {
  const strays: { label: string; path: string }[] = [];
  for (const { document, base, scope } of documents) {
    const references = referencesOf(document).filter(({ use }) => uses.includes(use));
    const filled = await interpolate(
      project,
      scope,
      references.map(({ text }) => text),
    );
    for (const [index, { where, text, use }] of references.entries()) {
      const source = use === "source" ? filled[index] : relativeMountSource(use, filled[index] ?? "");
      if (source === undefined) continue;
      const path = resolve(base, source);
      if (isRemote(source) || project.inner(path) === undefined) strays.push({ label: `${where} (${text})`, path });
    }
  }
  return strays;
}

/** Build contexts, Dockerfiles, configs and secrets that are not the bundle's. */
export function strayPaths(project: Project, model: ComposeModel): Finding[] {
  const builds = Object.entries(model.services).flatMap(([name, { build }]) =>
    build ? buildPaths(`services.${name}.build`, build) : [],
  );
  const isInside = (path = ""): boolean => {
    const inner = path.startsWith("/") ? project.inner(resolve(path)) : undefined;
    // `a/link/..` is one place to Compose and another to the kernel; both must be inside.
    return inner !== undefined && project.inner(path) !== undefined && !inner.split("/").includes("~");
  };
  return [...builds, ...sourceFiles(model)].filter(({ value }) => !isInside(value));
}

function buildPaths(at: string, { context, dockerfile, additional_contexts = {} }: ComposeBuild): Finding[] {
  const local = Object.entries(additional_contexts).filter(([, path]) => !/^(docker-image:\/\/|service:)/.test(path));
  const file = dockerfile?.startsWith("/") || isRemote(dockerfile ?? "") ? dockerfile : `${context}/${dockerfile}`;
  return [
    { where: at, value: context },
    ...(dockerfile && context.startsWith("/") ? [{ where: `${at}.dockerfile`, value: file }] : []),
    ...local.map(([name, value]) => ({ where: `${at}.additional_contexts.${name}`, value })),
  ];
}

function sourceFiles(model: ComposeModel): { where: string; value: string }[] {
  return (["configs", "secrets"] as const).flatMap((section) =>
    Object.entries(model[section] ?? {}).flatMap(([name, { file }]) =>
      file ? [{ where: `${section}.${name}.file`, value: file }] : [],
    ),
  );
}

/** Configs and secrets whose file was not packed. Compose would notice only while it replaces the containers. */
export async function absentFiles(project: Project, model: ComposeModel): Promise<Finding[]> {
  const { manifest } = project.bundle;
  const absent: Finding[] = [];
  for (const source of sourceFiles(model)) {
    const inner = project.inner(source.value);
    if (inner === undefined || manifest.data.some((key) => isWithin(inner, bundlePathOf(manifest, key)))) continue;
    if (!(await project.kindAt(source.value))) absent.push({ where: source.where, value: inner });
  }
  return absent;
}

export function notPacked(places: readonly string[]): Failure {
  return new Failure("COMPOSE_INVALID", `Not in the bundle: ${listed(places)}.`, {
    remedy:
      "Check that it exists and is not ignored. For a secret, use `environment: NAME` with a secret of tugd.yaml.",
  });
}
