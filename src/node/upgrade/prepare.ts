// Brings a signed package into a folder of its own. Nothing is unpacked before it has the digest that was signed.
import { createHash } from "node:crypto";
import { dirname, join } from "node:path";
import { modeOf } from "../../bundle/archive.ts";
import { readPackage } from "../../bundle/package.ts";
import { capped } from "../../core/chunks.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import { formatBytes } from "../../core/text.ts";
import type { Disk } from "../../platform/disk.ts";
import { isSuccess, urlAt } from "../../platform/http/http.ts";
import { folderName, type Package } from "../../protocol/packages.ts";
import { pathOf } from "../../protocol/routes/contract.ts";
import { packageApi } from "../../protocol/routes/packages.ts";
import type { Agent } from "../agent/agent.ts";
import { DOWNLOAD_LIMITS } from "../agent/download.ts";
import type { HubLink } from "../agent/hub-link.ts";
import { removeVersion, VERSIONS } from "./versions.ts";

const SCRATCH = join(VERSIONS, ".incoming");
/** The archive, and its files at three times that. */
const ROOM_FACTOR = 4;

/** Afterwards the folder is whole and on disk, or nothing is left. */
export async function prepare({ node, hub }: Agent, wanted: Package, signal: AbortSignal): Promise<void> {
  const { disk, config } = node;
  const [archive, unpacked] = [join(SCRATCH, "package.tar.gz"), join(SCRATCH, "files")];
  await disk.remove(SCRATCH);
  // One that is there already may have been half removed.
  await removeVersion(disk, folderName(wanted));
  await requireRoom(disk, wanted.size * ROOM_FACTOR + config.disk.headroom_bytes);
  try {
    await disk.makeFolder(unpacked, 0o755);
    await disk.create(archive, download(hub as HubLink, wanted, signal), 0o600);
    await unpack(disk, archive, unpacked, wanted);
    await disk.rename(unpacked, join(VERSIONS, folderName(wanted)));
  } finally {
    await disk.remove(SCRATCH);
  }
}

async function requireRoom(disk: Disk, needBytes: number): Promise<void> {
  const { freeBytes } = await disk.space(VERSIONS);
  if (freeBytes >= needBytes) return;
  throw new Failure(
    "DISK_INSUFFICIENT",
    `Needs ${formatBytes(needBytes)}; ${VERSIONS} has ${formatBytes(freeBytes)}.`,
    {
      remedy: "Free some space there.",
    },
  );
}

async function* download(hub: HubLink, { sha256, size }: Package, signal: AbortSignal): AsyncGenerator<Uint8Array> {
  const what = "the request for the package";
  const spoilt = (how: string): Failure => new Failure("HUB_UNAVAILABLE", `The package's download ${how}.`);
  const url = urlAt(hub.url, pathOf(packageApi.download, { params: { sha: sha256 } }));
  const response = await hub.send(url, { what, signal, ...DOWNLOAD_LIMITS });
  if (!isSuccess(response.status)) throw await hub.failureOf(response, what);
  const hash = createHash("sha256");
  let bytes = 0;
  try {
    for await (const chunk of capped(response.body, size, () => spoilt("is larger than what was signed"))) {
      hash.update(chunk);
      bytes += chunk.length;
      yield chunk;
    }
  } catch (error) {
    if (!isFailure(error) || !error.unreachable) throw error;
  }
  if (bytes < size) throw spoilt(`was cut off after ${bytes} of ${size} bytes`);
  if (hash.digest("hex") !== sha256) throw spoilt("does not have the SHA-256 that was signed");
}

async function unpack(disk: Disk, archive: string, into: string, wanted: Package): Promise<void> {
  const folders = new Set([into]);
  const manifest = await readPackage(disk.stream(archive), async (file) => {
    const path = join(into, file.path);
    for (let folder = dirname(path); !folders.has(folder); folder = dirname(folder)) folders.add(folder);
    await disk.makeFolder(dirname(path), 0o755);
    await disk.create(path, file.content(), modeOf(file));
    await disk.sync(path);
  });
  if (manifest.version !== wanted.version || manifest.arch !== wanted.arch || manifest.build !== wanted.build)
    throw new Failure("UPGRADE_REFUSED", "The package is not of the version, architecture and build that were signed.");
  for (const folder of folders) await disk.sync(folder);
}
