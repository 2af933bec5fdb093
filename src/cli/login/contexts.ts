// The hubs that this user has logged in to, each with its token and CA, in one private file.
import { dirname, join, resolve } from "node:path";
import { z } from "zod";
import { decodeText, tokenIn } from "../../core/decode.ts";
import { Failure } from "../../core/failure.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { homeFolder } from "../../platform/home.ts";
import { commandLog, redactor } from "../command.ts";
import { usage } from "../usage.ts";

export interface Context {
  readonly name: string;
  readonly hub: string;
  readonly token: string;
  /** PEM. */
  readonly ca?: string | undefined;
  readonly insecure_http?: boolean | undefined;
}

export interface Contexts {
  /** A name. Once its context is gone there is none, rather than some other hub. */
  readonly current?: string | undefined;
  readonly all: readonly Context[];
}

export const CONTEXT_NAME = /^[a-z0-9][\w.:@[\]-]{0,399}$/i;
const HEADING = "# Written by `tugd login`. It holds tokens: keep it private.\n";

/** Root's is in its home too: /etc/tugd is the node's. */
export function contextsFile(): string | undefined {
  const home = homeFolder();
  const folder = process.env.XDG_CONFIG_HOME || (home && join(home, ".config"));
  return folder && resolve(folder, "tugd/contexts.yaml");
}

export function isHubUrl(text: string): boolean {
  return /^https?:\/\/[^\s@?#]+$/i.test(text) && URL.canParse(text);
}

/** Scheme, host, port and path all count: another of any may be another server. */
export function isSameHub(a: string, b: string): boolean {
  const [first, second] = [a, b].map((url) => isHubUrl(url) && new URL(url).href.replace(/\/+$/, ""));
  return first !== false && first === second;
}

export async function readContexts(): Promise<Contexts> {
  const file = contextsFile();
  // A home that this user cannot enter, as under `sudo -u`, holds no login of theirs.
  const path = file && (await disk.realPath(file).catch(() => undefined));
  const content = path && (await disk.read(path));
  if (!path || !content) return { all: [] };
  // An error about a slip in the file may quote it.
  redactor.add(...(decodeText(content).match(/tugd_(op|ses)_[\w-]+/g) ?? []));
  if (((await disk.stat(path))?.mode ?? 0) & 0o077) {
    const mended = await disk.chmod(path, 0o600).then(
      () => " It is private again.",
      () => "",
    );
    commandLog().warn(`Other users could read the tokens in ${path}.${mended}`);
  }
  return parseContexts(content, path);
}

async function parseContexts(content: Uint8Array, file: string): Promise<Contexts> {
  // Only now, so that a command in CI does not load YAML.
  const { parseYamlFile, yamlFlag } = await import("../../platform/yaml-file.ts");
  const context = z.strictObject({
    hub: z.string().trim().refine(isHubUrl, "write it like https://hub.example.com:8770"),
    token: z.string().trim().refine(tokenIn, "a token is one word"),
    ca: z.string().includes("-----BEGIN CERTIFICATE-----\n", "give the certificate itself, as a `|` block").optional(),
    insecure_http: yamlFlag().optional(),
  });
  const schema = z.strictObject({
    current: z.string().trim().optional(),
    contexts: z.record(z.string().regex(CONTEXT_NAME, "a name is one word"), context).optional(),
  });
  const { current, contexts = {} } = parseYamlFile(content, { name: file, code: "CONFIG_INVALID", schema });
  return { current, all: Object.entries(contexts).map(([name, entry]) => ({ name, ...entry })) };
}

/** Two commands at once lose nothing of each other's. */
export async function changeContexts(change: (before: Contexts) => Contexts): Promise<Contexts> {
  const file = contextsFile();
  if (!file) {
    throw new Failure("CONFIG_INVALID", "This user has no home folder to keep a login in.", {
      remedy: "Set HOME, or use TUGD_HUB and TUGD_TOKEN.",
    });
  }
  const [{ kernelLocks }, { stringify }] = await Promise.all([import("../../platform/locks.ts"), import("yaml")]);
  if (!(await disk.stat(dirname(file)))) await disk.makeFolder(dirname(file));
  return kernelLocks.briefly(file, async () => {
    const after = change(await readContexts());
    const contexts = Object.fromEntries(after.all.map(({ name, ...entry }) => [name, entry]));
    await disk.write(
      (await disk.realPath(file)) ?? file,
      HEADING + stringify({ current: after.current, contexts }, { lineWidth: 0 }),
    );
    return after;
  });
}

export function requireContext({ all }: Contexts, name: string | undefined): Context {
  const found = all.find((context) => context.name === name);
  if (found) return found;
  if (all.length === 0) throw usage("You are not logged in to any hub.", "Run `tugd login`.");
  throw usage(
    name === undefined ? "No context is in use." : `There is no context ${name}.`,
    `Choose one with \`tugd context use NAME\`: ${all.map((context) => context.name).join(", ")}.`,
  );
}

/** The login for a hub that --hub or TUGD_HUB names: the one in use, or else the only one. Never another hub's. */
export function contextFor({ current, all }: Contexts, url: string): Context | undefined {
  const matching = all.filter(({ hub }) => isSameHub(hub, url));
  return matching.length === 1 ? matching[0] : matching.find(({ name }) => name === current);
}

/** Whether this user works with some hub, by a login or by the variables. */
export async function knowsHub(): Promise<boolean> {
  return Boolean(process.env.TUGD_HUB || process.env.TUGD_TOKEN) || (await readContexts()).all.length > 0;
}
