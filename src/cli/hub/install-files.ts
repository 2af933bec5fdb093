// Puts the hub's program and unit where systemd finds them.
import { dirname, join } from "node:path";
import { packagePaths } from "../../bundle/package.ts";
import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { VERSION } from "../../core/version.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { HUB_HOME, type Installation } from "../../platform/installation.ts";
import { folderName } from "../../protocol/packages.ts";

export const UNIT = "tugd-hub.service";
const OWN_UNIT = `/usr/local/lib/systemd/system/${UNIT}`;
const PORTS_FILE = `/etc/systemd/system/${UNIT}.d/low-ports.conf`;
const LOW_PORTS = `# Written by \`tugd hub install\`, for a port below 1024.
[Service]
CapabilityBoundingSet=CAP_NET_BIND_SERVICE
AmbientCapabilities=CAP_NET_BIND_SERVICE
`;
const COMMAND = "/usr/local/bin/tugd";
const CURRENT = `${HUB_HOME}/current`;
const VERSIONS = `${HUB_HOME}/versions`;

export function checkRuntime({ manifest }: Installation): void {
  if (manifest || !/^\/(home|root|tmp|var\/tmp|run\/user)\/|\s/.test(process.execPath)) return;
  throw new Failure("INSTALL_FAILED", `The hub's service could not run ${process.execPath}.`, {
    remedy: "Install the hub from the tarball, which brings its own Node, or with a Node in /usr or /opt.",
  });
}

/** Whatever is not from apt is copied: the service cannot read a home folder, and what was unpacked may be deleted. */
export async function installProgram(installation: Installation): Promise<void> {
  const { root, origin, manifest } = installation;
  if (origin === "apt") {
    await disk.remove(OWN_UNIT);
    if ((await disk.readLink(COMMAND))?.startsWith(CURRENT)) await disk.remove(COMMAND);
    return;
  }
  await link(`versions/${await copyVersion(installation)}`, CURRENT);
  const launcher = `${CURRENT}/${manifest ? "bin/tugd" : "dist/tugd.cjs"}`;
  const unit = String(await disk.read(join(root, "systemd", UNIT)));
  await write(
    OWN_UNIT,
    unit.replace(/^ExecStart=tugd /m, `ExecStart=${manifest ? "" : `${process.execPath} `}${launcher} `),
  );
  const isTaken = (await disk.realPath(COMMAND)) && !(await disk.readLink(COMMAND))?.startsWith(CURRENT);
  if (origin !== "npm" && !isTaken) await link(launcher, COMMAND);
}

async function copyVersion({ root, manifest }: Installation): Promise<string> {
  const build = manifest?.build ?? sha256(String(await disk.read(join(root, "dist/hub.cjs"))));
  const name = folderName({ version: VERSION, build });
  if (await disk.stat(join(VERSIONS, name))) return name;
  const partial = join(VERSIONS, ".partial");
  await disk.remove(partial);
  for (const path of await packagePaths(root)) {
    const isProgram = ((await disk.stat(join(root, path)))?.mode ?? 0) & 0o100;
    await write(join(partial, path), disk.stream(join(root, path)), isProgram ? 0o755 : 0o644);
  }
  await disk.rename(partial, join(VERSIONS, name));
  return name;
}

/** Once the new one runs. */
export async function removeOlderVersions({ origin }: Installation): Promise<void> {
  if (origin === "apt") return disk.remove(HUB_HOME);
  const current = await disk.readLink(CURRENT);
  for (const name of await disk.list(VERSIONS)) {
    if (`versions/${name}` !== current) await disk.remove(join(VERSIONS, name));
  }
}

export function allowLowPorts(allowed: boolean): Promise<void> {
  return allowed ? write(PORTS_FILE, LOW_PORTS) : disk.remove(PORTS_FILE);
}

async function write(path: string, content: string | AsyncIterable<Uint8Array>, mode = 0o644): Promise<void> {
  if (!(await disk.stat(dirname(path)))) await disk.makeFolder(dirname(path), 0o755);
  await disk.write(path, content, mode);
}

async function link(target: string, path: string): Promise<void> {
  if (!(await disk.stat(dirname(path)))) await disk.makeFolder(dirname(path), 0o755);
  await disk.remove(`${path}.new`);
  await disk.symlink(target, `${path}.new`);
  await disk.rename(`${path}.new`, path);
}
