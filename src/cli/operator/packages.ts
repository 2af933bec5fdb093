import { Failure } from "../../core/failure.ts";
import { systemDisk } from "../../platform/disk.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { MAX_PACKAGE_BYTES, type Package } from "../../protocol/packages.ts";
import { packageApi } from "../../protocol/routes/packages.ts";

const UPLOAD_MS = 30 * 60_000;

export async function uploadPackage(hub: OperatorClient, file: string): Promise<Package> {
  const path = (await systemDisk.realPath(file)) ?? file;
  const info = await systemDisk.stat(path);
  if (info?.kind !== "file" || info.size > MAX_PACKAGE_BYTES) {
    const fact = info?.kind === "file" ? `is larger than ${MAX_PACKAGE_BYTES / 2 ** 20} MiB` : "is not a file";
    throw new Failure("INPUT_INVALID", `${file} ${fact}.`, { remedy: "Give the .tar.gz that `npm run dist` makes." });
  }
  return hub.call(packageApi.add, {
    upload: { bytes: systemDisk.stream(path), size: info.size },
    timeoutMs: UPLOAD_MS,
  });
}
