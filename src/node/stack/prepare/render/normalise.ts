// Settles what Compose's model leaves to the caller's environment or working folder, so that it stands alone.
import { join, resolve } from "node:path";
import { mappingOf } from "../../../../bundle/compose-files.ts";
import { Failure } from "../../../../core/failure.ts";
import { VARIABLE_NAME } from "../../../../core/names.ts";
import { mountTarget } from "../../../../platform/engine/engine.ts";
import { accountHome } from "../../../../platform/home.ts";
import { outsideBundle } from "../refusals/outside.ts";
import { envIncomplete } from "./compose-errors.ts";
import {
  type ComposeFileSource,
  type ComposeModel,
  type ComposeMount,
  type ComposeResource,
  type ComposeService,
  mapValues,
  type Named,
  seccompProfile,
} from "./compose-model.ts";
import { withoutHostValues } from "./env-text.ts";
import { interpolate } from "./probe.ts";
import type { Project } from "./project.ts";
import type { ScannedDocument } from "./scan.ts";

export async function normaliseModel(
  project: Project,
  documents: readonly ScannedDocument[],
  model: ComposeModel,
): Promise<ComposeModel> {
  const folders = boundFolders(project, model.volumes ?? {});
  const sources = async (section: "configs" | "secrets"): Promise<Partial<ComposeModel>> =>
    model[section] ? { [section]: await withContent(project, documents, section, model[section]) } : {};
  return {
    ...model,
    services: mapValues(model.services, (service) => normaliseService(project, service, folders)),
    ...(model.volumes && {
      volumes: Object.fromEntries(Object.entries(model.volumes).filter(([name]) => !folders.has(name))),
    }),
    ...(await sources("configs")),
    ...(await sources("secrets")),
  };
}

function normaliseService(project: Project, whole: ComposeService, folders: Map<string, string>): ComposeService {
  // The first two are folded into `environment` and `labels`; `develop` is for `compose watch` alone.
  const { env_file: _env, label_file: _labels, develop: _develop, ...service } = whole;
  const { environment, build, volumes, security_opt, pre_start } = whole;
  return {
    ...service,
    ...(environment && { environment: withoutHostValues(environment) }),
    ...(build?.args && { build: { ...build, args: withValues(build.args) } }),
    ...(volumes && { volumes: volumes.map((mount) => normaliseMount(project, withPlainTarget(mount), folders)) }),
    ...(security_opt && { security_opt: security_opt.map((option) => normaliseProfile(project, option)) }),
    ...(pre_start && { pre_start: pre_start.map((hook) => normaliseService(project, hook, folders)) }),
  };
}

function normaliseProfile(project: Project, option: string): string {
  const profile = seccompProfile(option);
  if (profile === undefined || profile.startsWith("/")) return option;
  const inner = project.inner(resolve(project.baseDir, profile));
  if (inner === undefined) throw outsideBundle(["security_opt"]);
  return `seccomp=${join(project.dir, inner)}`;
}

/** A name with no value would be filled from the environment in which Compose later builds. */
function withValues(variables: Named<string | null>): Named<string> {
  return Object.fromEntries(Object.entries(variables).filter((pair): pair is [string, string] => pair[1] !== null));
}

/** Compose 2.26 leaves the long syntax as it was written. */
function withPlainTarget(mount: ComposeMount): ComposeMount {
  return mount.target ? { ...mount, target: mountTarget(mount.target) } : mount;
}

function normaliseMount(project: Project, mount: ComposeMount, folders: Map<string, string>): ComposeMount {
  const folder = mount.type === "volume" ? folders.get(mount.source ?? "") : undefined;
  if (folder !== undefined) {
    const { volume, ...rest } = mount;
    const source = join(folder, join("/", volume?.subpath ?? ""));
    return normaliseMount(project, { ...rest, type: "bind", source, bind: { create_host_path: true } }, folders);
  }
  if (mount.type !== "bind" || mount.source === undefined) return mount;
  const source = resolve(project.baseDir, mount.source);
  const inner = project.inner(source);
  if (inner === undefined) return { ...mount, source };
  // With no HOME, Compose takes `~` for a folder of the project.
  const home = /(?:^|\/)~(\/.*|$)/.exec(inner);
  return { ...mount, source: resolve(home ? `${requireHome()}${home[1]}` : join(project.dir, inner)) };
}

function requireHome(): string {
  const home = accountHome();
  if (home) return home;
  throw new Failure("ENV_INCOMPLETE", "A mount starts with `~`, and the user that runs tugd has no home folder.", {
    remedy: "Write the path in full, or set HOME.",
  });
}

/** Volumes that only bind a folder of the bundle. They become plain mounts, so that their data is kept like any. */
function boundFolders(project: Project, volumes: Named<ComposeResource>): Map<string, string> {
  const folders = new Map<string, string>();
  for (const [name, { driver = "local", driver_opts: { device, o = "" } = {} }] of Object.entries(volumes)) {
    if (driver !== "local" || device === undefined || !/^r?bind(,rw)?$|^rw,r?bind$/.test(o)) continue;
    const folder = resolve(project.baseDir, device);
    if (project.inner(folder) !== undefined) folders.set(name, folder);
    else if (!device.startsWith("/")) throw outsideBundle([`volumes.${name}.driver_opts.device`]);
  }
  return folders;
}

/** Replaces `environment: NAME` by the stack's own value of it. */
async function withContent(
  project: Project,
  documents: readonly ScannedDocument[],
  section: string,
  sources: Named<ComposeFileSource>,
): Promise<Named<ComposeFileSource>> {
  const settled = { ...sources };
  for (const [name, { environment, ...source }] of Object.entries(sources)) {
    if (typeof environment !== "string") continue;
    if (!VARIABLE_NAME.test(environment)) throw envIncomplete([`the variable of ${section}.${name}`]);
    const home = documents.findLast(({ document }) => name in mappingOf(document[section]));
    const [content = ""] = await interpolate(project, home?.scope ?? [], [`\${${environment}}`]);
    settled[name] = { ...source, content };
  }
  return settled;
}
