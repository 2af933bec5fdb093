import { join } from "node:path";
import { isOlder } from "../../../platform/compose/program.ts";
import type { Node } from "../../stack/node.ts";
import { peekAgentState } from "../memory.ts";
import { type Checked, fail, ok, skip, warn } from "./finding.ts";

const PRIVATE_FILES = ["token", "node.key", "bootstrap.jwt", "credentials.json"];
const MIB = 1024 * 1024;
/** From this version on, Compose refuses to build with an older Buildx. With none it uses the classic builder. */
const BUILDS_NEED = { fromCompose: "2.40.2", buildx: "0.17" };

export async function checkPermissions({ disk, stateDir, config }: Node, configFile: string): Promise<Checked> {
  const follow = async (path: string) => disk.stat((await disk.realPath(path)) ?? path);
  if (((await follow(configFile))?.mode ?? 0) & 0o002) {
    return fail(`Anyone can change ${configFile}.`, `Run \`chmod o-w ${configFile}\`.`);
  }
  const folder = await follow(stateDir);
  if (!folder) return skip(`${stateDir} does not exist yet.`);
  if (folder.uid !== process.getuid?.()) {
    return fail(`${stateDir} belongs to another user (uid ${folder.uid}).`, "Run tugd as that user.");
  }
  if (folder.mode & 0o077) return fail(`Other users can open ${stateDir}.`, `Run \`chmod 700 ${stateDir}\`.`);
  const tokenFile = config.placement?.token_file;
  if (tokenFile && !(await follow(tokenFile))) {
    return fail(`The placement token ${tokenFile} is missing.`, "Enrol again, or correct `placement.token_file`.");
  }
  for (const path of [...PRIVATE_FILES.map((name) => join(stateDir, name)), ...(tokenFile ? [tokenFile] : [])]) {
    if (((await follow(path))?.mode ?? 0) & 0o077) {
      return fail(`${path} is open to other users.`, `Run \`chmod 600 ${path}\`.`);
    }
  }
  return ok(`${stateDir} and its credentials are private.`);
}

export async function checkEngine({ engine }: Node): Promise<Checked> {
  return ok(`Docker Engine ${(await engine.info()).version} answers.`);
}

export async function checkCompose({ compose }: Pick<Node, "compose">): Promise<Checked> {
  const version = await compose.version();
  const buildx = isOlder(version, BUILDS_NEED.fromCompose) ? undefined : await compose.buildxVersion();
  if (!buildx || !isOlder(buildx, BUILDS_NEED.buildx)) return ok(`Compose ${version}.`);
  return warn(
    `Compose ${version} cannot build images with Buildx ${buildx}.`,
    `Install Buildx ${BUILDS_NEED.buildx} or later if a stack here uses \`build:\`.`,
  );
}

export async function checkSwap({ engine }: Pick<Node, "engine">): Promise<Checked> {
  if (!(await engine.info().catch(() => undefined))) return skip("There is no engine to ask.");
  const traffic = await engine.traffic("tugd-helper.doctor");
  const { obstacle, freeMemoryBytes } = await traffic.host().finally(() => traffic.close());
  if (!obstacle)
    return ok(`Web services are swapped without a gap; ${Math.floor(freeMemoryBytes / MIB)} MiB are free for spares.`);
  return warn(
    `Each deploy interrupts the services that it changes, because ${obstacle}.`,
    "Swaps need bash, iptables, iproute2 and util-linux on the host, and an engine that runs as root with `iptables` on.",
  );
}

export async function checkDisk(node: Node): Promise<Checked> {
  const { disk, engine, stateDir, config } = node;
  const hasState = (await disk.stat(stateDir)) !== undefined;
  if (hasState) {
    const probe = join(stateDir, "doctor.probe");
    await disk.write(probe, "probe");
    await disk.remove(probe);
    await peekAgentState(node);
  }
  const roots = (await engine.info().catch(() => undefined))?.storageRoots ?? [];
  const figures: string[] = [];
  for (const path of [...(hasState ? [stateDir] : []), ...roots]) {
    // An engine in a virtual machine names folders that this host does not have.
    const free = (await disk.space(path).catch(() => undefined))?.freeBytes;
    if (free === undefined) continue;
    const figure = `${path} has ${Math.floor(free / MIB)} MiB free`;
    if (free < config.disk.headroom_bytes) {
      const wanted = `\`disk.headroom_bytes\` asks for ${Math.ceil(config.disk.headroom_bytes / MIB)} MiB`;
      return fail(`${figure}, and ${wanted}.`, "Free some space, or run `tugd tick --prune`.");
    }
    figures.push(figure);
  }
  return figures.length > 0 ? ok(`${figures.join("; ")}.`) : skip("There is no state folder or engine to measure.");
}
