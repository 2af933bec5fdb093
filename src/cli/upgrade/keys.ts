// The keys that may sign an upgrade, on the operator's own machine.
import { dirname, join } from "node:path";
import { Option } from "commander";
import { publicKeyOf, readSigningKey } from "../../bundle/signature.ts";
import { decodeText } from "../../core/decode.ts";
import { Failure } from "../../core/failure.ts";
import { PUBLIC_KEY } from "../../core/names.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { repeatable } from "../command.ts";
import { contextsFile } from "../login/contexts.ts";

/** Said when a line is made: later, a key costs another paste on each node. */
export const NO_UPGRADE_KEY =
  "The line brings no key for `tugd node upgrade`. It does if you make it on your own machine, after `tugd keygen`.";

/** Beside the logins. The public half is a file of its own, so that the private one can be kept elsewhere. */
export function ownKeyFiles(): { readonly secret: string; readonly shared: string } | undefined {
  const logins = contextsFile();
  const folder = logins && dirname(logins);
  return folder ? { secret: join(folder, "upgrade.key"), shared: join(folder, "upgrade.pub") } : undefined;
}

export function upgradeKeyOption(): Option {
  const help = "a key that may sign its upgrades, or a file with one (repeatable; default: that of `tugd keygen`)";
  return new Option("--upgrade-key <key>", help).argParser(repeatable);
}

/** The public keys for a join line. */
export async function upgradeKeys(given: readonly string[] | undefined): Promise<string[] | undefined> {
  const own = ownKeyFiles()?.shared;
  // A home that this user cannot enter holds no key of theirs.
  const sources = given ?? (own && (await disk.stat(own).catch(() => undefined)) ? [own] : undefined);
  return sources && [...new Set((await Promise.all(sources.map(keysIn))).flat())];
}

async function keysIn(source: string): Promise<string[]> {
  if (PUBLIC_KEY.test(source)) return [source];
  const text = decodeText((await disk.read(source)) ?? "");
  if (text.includes("PRIVATE KEY")) return [publicKeyOf(await readSigningKey(disk, source))];
  const keys = text.replace(/#.*/g, "").split(/\s+/).filter(Boolean);
  if (keys.length > 0 && keys.every((key) => PUBLIC_KEY.test(key))) return keys;
  throw new Failure("INPUT_INVALID", `${source} is neither a public key nor a file of keys.`, {
    remedy: "Give what `tugd keygen` prints, or a file that it wrote.",
  });
}
