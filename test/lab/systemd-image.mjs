import { existsSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { cacheDir, lockCache, program } from "./components.mjs";
import { must } from "./process.mjs";

const packages = "systemd,systemd-sysv,dbus,libstdc++6,libatomic1,curl";

/** The path of a small Debian that can boot systemd. It is built once, from Debian's packages. */
export async function systemdArchive() {
  const release = readFileSync("/etc/os-release", "utf8");
  // The machine's own Node is mounted into it, so its C library must be no older than the machine's.
  const suite = (/^ID=debian$/m.test(release) && /^VERSION_CODENAME=(\w+)$/m.exec(release)?.[1]) || "stable";
  const archive = join(cacheDir, `systemd-${suite}.tar`);
  const unlock = lockCache("systemd");
  try {
    if (existsSync(archive)) return archive;
    process.stderr.write(`Building a Debian image with systemd into ${archive}.\n`);
    const partial = join(cacheDir, "partial.tar");
    // In a mount namespace of its own, an interrupted build leaves no mount behind.
    const flags = ["--variant=essential", `--include=${packages}`];
    await must(["unshare", "--mount", program("mmdebstrap"), ...flags, suite, partial], { timeoutMs: 900_000 });
    renameSync(partial, archive);
    return archive;
  } finally {
    unlock();
  }
}
