// Why a service's definition differs. Only names are told: any value may hold a secret.
import { relative } from "node:path";
import { isWithin } from "../../../bundle/paths.ts";
import type { BundleFile } from "../../../bundle/types.ts";
import { canonicalJson } from "../../../core/canonical-json.ts";
import { someOf } from "../../../core/text.ts";
import type { ComposeModel, ComposeService } from "../prepare/render/compose-model.ts";
import type { Draft } from "../prepare/stage/draft.ts";
import { CONTENT_LABEL } from "../prepare/stage/relocate.ts";

const NAMES_SHOWN = 10;
const CONTENT_FOLDER = /(?<=\/files\/)[0-9a-f]{32}(?=\/)/g;

type Entries = Readonly<Record<string, unknown>>;

export function differingKeys(before: object = {}, after: object = {}): string[] {
  const text = (entries: object, key: string): string =>
    canonicalJson(JSON.parse(JSON.stringify([(entries as Entries)[key]])));
  const keys = [...new Set([...Object.keys(before), ...Object.keys(after)])];
  return keys.filter((key) => text(before, key) !== text(after, key)).sort();
}

export function changedFiles(before: readonly BundleFile[], after: readonly BundleFile[]): string[] {
  const byPath = (files: readonly BundleFile[]): Entries =>
    Object.fromEntries(files.filter(({ kind }) => kind !== "folder").map((file) => [file.path, file]));
  return differingKeys(byPath(before), byPath(after));
}

/** What Compose compares, less the marks that stand for the content of files. */
function definitionOf(service: ComposeService): Entries {
  const { scale, depends_on, deploy: { replicas, ...deploy } = {}, labels = {}, ...rest } = service;
  const own = Object.entries(labels).filter(([name]) => name !== CONTENT_LABEL);
  return JSON.parse(JSON.stringify({ ...rest, deploy, labels: Object.fromEntries(own) }).replace(CONTENT_FOLDER, ""));
}

export function definitionReasons(before: ComposeService, after: ComposeService): string[] {
  const [old, next] = [definitionOf(before), definitionOf(after)];
  const keys = differingKeys(old, next);
  const others = keys.filter((key) => key !== "environment");
  const variables = differingKeys(old.environment ?? {}, next.environment ?? {});
  return [...listed("changed keys", others), ...listed("changed variables", variables)];
}

/** The folders, named for their content, from which a service mounts files. */
function contentOf({ services, configs, secrets }: ComposeModel, name: string): string[] {
  const { volumes, security_opt, configs: granted = [], secrets: secret = [] } = services[name] ?? {};
  const sources = [granted.map(({ source }) => configs?.[source]), secret.map(({ source }) => secrets?.[source])];
  return JSON.stringify([volumes, security_opt, sources]).match(CONTENT_FOLDER) ?? [];
}

export function fileReasons(name: string, before: ComposeModel, draft: Draft, changed: readonly string[]): string[] {
  const old = contentOf(before, name);
  const trees = contentOf(draft.model, name).flatMap((hash) =>
    old.includes(hash) ? [] : (draft.plan.trees.get(hash) ?? []),
  );
  const [oldLabel, label] = [before, draft.model].map(({ services }) => services[name]?.labels?.[CONTENT_LABEL]);
  if (trees.length === 0 && oldLabel === label) return [];
  const roots = [...trees, ...draft.dataRoots.filter(({ service }) => service === name)].map(({ path }) => path);
  const files = [...beneath(changed, roots), ...trees.filter(({ rendered }) => rendered).map(({ path }) => path)];
  return files.length > 0 ? listed("changed files", [...new Set(files)]) : ["it mounts other files"];
}

export function buildReason(name: string, { model, projectDir }: Draft, changed: readonly string[]): string {
  const { context = "", additional_contexts = {} } = model.services[name]?.build ?? {};
  const contexts = [context, ...Object.values(additional_contexts)].filter((path) => isWithin(path, projectDir));
  const files = beneath(
    changed,
    contexts.map((path) => relative(projectDir, path)),
  );
  return listed("changed build files", files)[0] ?? "its build has changed";
}

function beneath(paths: readonly string[], roots: readonly string[]): string[] {
  return paths.filter((path) => roots.some((root) => isWithin(path, root)));
}

function listed(what: string, names: readonly string[]): string[] {
  return names.length > 0 ? [`${what}: ${someOf(names, NAMES_SHOWN)}`] : [];
}
