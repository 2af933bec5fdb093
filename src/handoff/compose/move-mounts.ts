// Makes a released stack independent of tugd's state folder, without stopping a container.
import { basename, dirname, join, relative } from "node:path";
import { isWithin } from "../../bundle/paths.ts";
import { errnoOf, Failure } from "../../core/failure.ts";
import { type ComposeModel, mapValues, seccompProfile } from "../../node/stack/prepare/render/compose-model.ts";
import { mountSources } from "../../node/stack/prepare/stage/relocate.ts";
import type { LockedStack } from "../../node/stack/stack.ts";
import type { StackPaths } from "../../node/stack/state/paths.ts";
import { type Disk, TEMP_SUFFIX } from "../../platform/disk.ts";
import { copyTree } from "./host-paths.ts";

export interface Move {
  /** Mounts nothing from the state folder, once `carryOut` has run. */
  readonly model: ComposeModel;
  /** For when tugd has let go. After a crash in it, call `finishMove` before anything else. */
  carryOut(): Promise<void>;
}

/** Copies what is only read, and refuses now whatever would keep the data from moving. */
export async function prepareMove(stack: LockedStack, model: ComposeModel, folder: string): Promise<Move> {
  const { node, paths } = stack;
  const { disk } = node;
  if (isWithin(await resolved(disk, folder), await resolved(disk, node.stateDir)))
    throw refusal(`${folder} lies in tugd's state folder.`);
  // Closed like the state folder: what containers mount is readable by all, and holds secrets.
  const mounts = join(folder, "mounts");
  await disk.makeFolder(mounts);
  await disk.chmod(mounts, 0o700);
  const sources = mountSources(model).map(({ source }) => source);
  const moving = (await disk.stat(paths.data))?.kind === "folder";
  const data = (!moving && (await disk.realPath(paths.data))) || join(mounts, "data");
  if (moving) await refuseUnmovable(stack, data);
  const moved = (path: string): string => {
    if (isWithin(path, paths.data)) return join(data, relative(paths.data, path));
    return isWithin(path, paths.files) ? join(mounts, relative(paths.root, path)) : path;
  };
  for (const tree of (await disk.list(paths.files)).map((name) => join(paths.files, name))) {
    if (sources.some((source) => isWithin(source, tree))) await copyOnce(disk, tree, moved(tree));
  }
  return {
    model: withSources(model, moved),
    async carryOut() {
      if (!moving) return;
      // A running container follows its folder. The link is for one that the engine starts again under the old path.
      await disk.symlink(data, comingLink(paths));
      await disk.sync(paths.root);
      await disk.rename(paths.data, data);
      await finishMove(stack);
    },
  };
}

/** Made before the data moves, so that no crash leaves its place unknown. */
const comingLink = (paths: StackPaths): string => `${paths.data}.next`;

/** Puts the link in the place of data that has moved, or drops the link for data that has not. */
export async function finishMove({ node: { disk }, paths }: LockedStack): Promise<void> {
  const target = await disk.readLink(comingLink(paths));
  if (target === undefined) return;
  if (!(await disk.stat(target))) return disk.remove(comingLink(paths));
  if (!(await disk.stat(paths.data))) return disk.rename(comingLink(paths), paths.data);
  throw new Failure("HANDOFF_REFUSED", `The data was moved to ${target}, and ${paths.data} was made anew since.`, {
    remedy: `A container that started meanwhile may have written there. Stop it, move ${paths.data} away, and release again.`,
  });
}

/** A tree's name stands for its content, and containers may already mount an earlier copy. */
async function copyOnce(disk: Disk, tree: string, copy: string): Promise<void> {
  if (await disk.stat(copy)) return;
  const staged = `${copy}${TEMP_SUFFIX}`;
  await disk.remove(staged);
  await disk.makeFolder(dirname(copy));
  if (!(await copyTree(disk, tree, staged))) throw refusal(`${tree} could not be copied.`);
  await disk.rename(staged, copy);
}

/** With links followed, as far as it exists. */
async function resolved(disk: Disk, path: string): Promise<string> {
  return (await disk.realPath(path)) ?? join(await resolved(disk, dirname(path)), basename(path));
}

/** A copy would miss what the containers write meanwhile, so only a rename will do. */
async function refuseUnmovable({ node: { disk }, paths }: LockedStack, data: string): Promise<void> {
  if (await disk.stat(data)) throw refusal(`${data} already exists.`);
  // Tried from within, since the data may be a file system of its own.
  const [trial, landed] = [join(paths.data, `trial${TEMP_SUFFIX}`), `${data}.trial`];
  await disk.makeFolder(trial);
  await disk.rename(trial, landed).catch(async (error: unknown) => {
    await disk.remove(trial);
    if (errnoOf(error) !== "EXDEV") throw error;
    throw refusal(
      `${dirname(data)} is on another file system than ${paths.data}, whose data cannot move while in use.`,
    );
  });
  await disk.remove(landed);
}

function refusal(fact: string): Failure {
  return new Failure("HANDOFF_REFUSED", fact, { remedy: "Give another --output, or leave --move-mounts out." });
}

/** A volume's `device` stays, since the engine cannot change a volume. */
function withSources(model: ComposeModel, moved: (path: string) => string): ComposeModel {
  const services = mapValues(model.services, (service) => ({
    ...service,
    volumes: service.volumes?.map((mount) =>
      mount.type === "bind" && mount.source ? { ...mount, source: moved(mount.source) } : mount,
    ),
    security_opt: service.security_opt?.map((option) => {
      const profile = seccompProfile(option);
      return profile && moved(profile) !== profile ? `seccomp=${moved(profile)}` : option;
    }),
  }));
  const [configs, secrets] = [model.configs, model.secrets].map(
    (section) => section && mapValues(section, (entry) => ({ ...entry, file: entry.file && moved(entry.file) })),
  );
  return { ...model, services, configs, secrets };
}
