import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { tugdArgv } from "../../lab/cli.ts";
import { tempDir } from "../../lab/index.ts";

/** Makes command lines that run tugd in another boot: in a mount namespace of its own, with a new boot id. */
export function anotherBoot() {
  const file = join(tempDir({ boot_id: `${randomUUID()}\n` }), "boot_id");
  const script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"';
  return (args: string[]) => ["unshare", "--mount", "sh", "-c", script, file, ...tugdArgv(args)];
}
