// How two changes in a stack's history differ.
import type { Manifest } from "../../bundle/manifest.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import { createQueue } from "../../core/queue.ts";
import { formatBytes, shortSha } from "../../core/text.ts";
import type { Difference, ValueChange } from "../../protocol/overview.ts";
import { overviewApi } from "../../protocol/routes/overview.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { callersFor, nodeFilter, type OperatorCaller } from "../auth/caller.ts";
import { archiveOf, readArchive } from "../bundles/archives.ts";
import { findBundle } from "../bundles/bundles.ts";
import { route } from "../http/route.ts";
import { type Hub, perHub } from "../hub.ts";
import { keyringOf } from "../keys/keyring.ts";
import { readPins } from "../reconcile/pins.ts";
import { type Revision, resolver } from "../reconcile/revision.ts";
import { loadRevisions } from "../reconcile/stored-revisions.ts";
import { maySeeSecret } from "../secrets/limited-inputs.ts";
import { changedFiles, masked } from "./changed-files.ts";

const MAX_BUNDLE_BYTES = 32 * 2 ** 20;
const VALUES_SHOWN = 200;
const VALUE_CHARS = 500;

/** Unpacking takes the hub's one thread from the nodes, so only one pair is read at a time. */
const queueOf = perHub(() => createQueue());

type Values = ReadonlyMap<string, string>;

interface Side {
  readonly sha: string;
  readonly bundle: Awaited<ReturnType<typeof findBundle>>;
  /** Each is absent once the hub has pruned what it came from. */
  readonly vars: Values | undefined;
  readonly images: Values | undefined;
  readonly secrets: Values | undefined;
}

export const differenceRoute = route(overviewApi.difference, async ({ hub, caller, params, query, request }) => {
  const [from, to] = [await sideOf(hub, caller, params, query.from), await sideOf(hub, caller, params, query.to)];
  const notes: string[] = [];
  if (!from.vars || !to.vars) notes.push("The hub no longer has the vars and images of one of these changes.");
  const leave = await queueOf(hub).enter(request.signal);
  return {
    files: await filesOf(hub, [from, to], whyNoLines(caller, params), notes).finally(leave),
    vars: changedValues(from.vars, to.vars, notes).map(({ name, ...sides }) => {
      const shown = (value: string | null): string | null =>
        value && masked(name.replace(/ .*/, ""), value).slice(0, VALUE_CHARS);
      return { name, from: shown(sides.from), to: shown(sides.to) };
    }),
    images: changedValues(from.images, to.images, notes),
    secrets: changedValues(from.secrets, to.secrets, notes),
    notes,
  };
});

async function sideOf(
  hub: Hub,
  caller: OperatorCaller,
  { env, stack }: { env: string; stack: string },
  generation: number,
): Promise<Side> {
  const change = await hub.db
    .selectFrom("changes")
    .select(["sha", "revision"])
    .where((eb) => eb.and({ env_id: env, stack, generation }))
    .executeTakeFirst();
  if (!change?.sha) {
    const fact = change
      ? `Generation ${generation} gave out no single bundle.`
      : `${stack} has no generation ${generation}.`;
    throw new Failure("NOT_FOUND", fact, {
      remedy: `Choose one with a sha from \`tugd history ${stack} --env ${env}\`.`,
    });
  }
  const key = { envId: env, name: stack, revisions: new Map<number, Revision>() };
  await loadRevisions(hub.db, key, [change.revision ?? 0]);
  const [revision] = key.revisions.values();
  const bundle = await findBundle(hub.db, env, change.sha);
  const manifest: Manifest | undefined = bundle && JSON.parse(bundle.manifest);
  const pins = revision && Object.entries(await readPins(hub.db, key, revision));
  const entries = manifest?.entries.filter(({ path }) => maySeeSecret(caller, path));
  return {
    sha: change.sha,
    bundle,
    vars: revision && varsOf(revision, await nodeFilter(hub.db, caller)),
    images: pins && new Map(pins.flatMap(([tag, { digest, carried }]) => (digest && !carried ? [[tag, digest]] : []))),
    secrets:
      entries &&
      new Map(
        entries.map((one) => [one.var, `${one.path}, key ${one.key}${one.version ? `, version ${one.version}` : ""}`]),
      ),
  };
}

/** As `NAME`, and as `NAME on NODE` for a node's own value. */
function varsOf({ names, values }: Revision, isVisible: (nodeId: string) => boolean): Values {
  const resolve = resolver(values);
  const own = values.filter(({ node_id }) => node_id && isVisible(node_id));
  return new Map(
    [...names.map((name) => ({ name, node_id: "" })), ...own].flatMap(({ name, node_id }) => {
      const value = resolve(node_id, name);
      return value === undefined ? [] : [[node_id ? `${name} on ${node_id}` : name, value]];
    }),
  );
}

function changedValues(from: Values | undefined, to: Values | undefined, notes: string[]): ValueChange[] {
  if (!from || !to) return [];
  const names = [...new Set([...from.keys(), ...to.keys()])].filter((name) => from.get(name) !== to.get(name)).sort();
  if (names.length > VALUES_SHOWN) notes.push(`${names.length - VALUES_SHOWN} more values differ.`);
  return names.slice(0, VALUES_SHOWN).map((name) => ({ name, from: from.get(name) ?? null, to: to.get(name) ?? null }));
}

/** A file's lines are for those who may download its bundle. */
function whyNoLines(caller: OperatorCaller, params: Record<string, string>): string | undefined {
  try {
    callersFor(caller, stackApi.download, params);
    return undefined;
  } catch (error) {
    if (isFailure(error, "FORBIDDEN")) return `The files' lines are not shown. ${error.message}`;
    throw error;
  }
}

async function filesOf(
  hub: Hub,
  [from, to]: [Side, Side],
  noLines: string | undefined,
  notes: string[],
): Promise<Difference["files"]> {
  if (from.sha === to.sha) return [];
  const { data: key } = await keyringOf(hub);
  const [before, after] = [from, to].map(({ sha, bundle }) => {
    if (bundle && bundle.size_bytes <= MAX_BUNDLE_BYTES) return () => readArchive(hub.db, key, archiveOf(bundle));
    const why = bundle ? `is over ${formatBytes(MAX_BUNDLE_BYTES)}` : "is no longer on the hub";
    return void notes.push(`The files are not compared: the bundle ${shortSha(sha)} ${why}.`);
  });
  if (!before || !after) return [];
  const { files, more } = await changedFiles(before, after, noLines === undefined);
  if (noLines) notes.push(noLines);
  if (more > 0) notes.push(`${more} more files differ.`);
  return files;
}
