import { createHash } from "node:crypto";
import type { Command } from "commander";
import { Failure, located } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { type Package, packageManifestSchema } from "../../protocol/packages.ts";
import type { PackageSignature } from "../../protocol/upgrade.ts";
import { commandLog, print, repeatable } from "../command.ts";
import { type ChangeFlags, dryRunOption, nowOption, planChange } from "../operator/change.ts";
import { operatorCommand, withHub } from "../operator/connect.ts";
import { count } from "../operator/format.ts";
import { byNodes } from "../operator/progress.ts";
import { waveOptions } from "../rollout/flags.ts";
import { usage } from "../usage.ts";

interface Flags extends Omit<ChangeFlags, "env"> {
  readonly env?: string;
  readonly sign?: string;
  readonly backFrom?: string;
  readonly retry?: boolean;
}

interface Local extends Package {
  readonly file: string;
  readonly signature?: PackageSignature | undefined;
}

const DEFAULT_WAVES = "1,100%";
const WHICH_KEY =
  "Give the upgrade.key that `tugd keygen` wrote. A node takes a new key only with a new line from `tugd node add`.";

export function define(command: Command): void {
  operatorCommand(
    command,
    "tugd node upgrade tugd-0.3.0-linux-x64.tar.gz --sign ~/.config/tugd/upgrade.key",
    "tugd node upgrade --env prod --waves 1,25%,100% --wait",
  )
    .argument("[file...]", "packages from `npm run dist`, one for each architecture (default: the hub's version)")
    .option("--sign <keyfile>", "sign those files, and give them to the hub")
    .option("--back-from <version>", "let the signature also replace this newer version")
    .option("--env <env>", `upgrade this environment's agents (default waves: ${DEFAULT_WAVES})`)
    .option("--node <node>", "only this node (repeatable; the first is the canary)", repeatable)
    .option("--label <K=V>", "only nodes that have this label (repeatable; all must match)", repeatable)
    .option("--retry", "also on nodes where this package has failed its trial")
    .addOption(nowOption())
    .addOption(dryRunOption())
    .option("--wait", "follow the rollout; exit 1 on a failure, and 75 at the timeout")
    .option("--timeout <duration>", "how long to wait (default: 15m)")
    .action(run);
  waveOptions(command);
}

function checkUsage(files: readonly string[], flags: Flags): void {
  const { sign, backFrom, env } = flags;
  if (sign !== undefined && files.length === 0) {
    throw usage(
      "--sign signs a package on this machine, never one that the hub offers.",
      "Name the file: `tugd node upgrade FILE --sign KEYFILE`.",
    );
  }
  if (backFrom !== undefined && sign === undefined) throw usage("--back-from is part of a signature.", "Add --sign.");
  if (backFrom !== undefined && !packageManifestSchema.shape.version.safeParse(backFrom).success)
    throw usage(`${JSON.stringify(backFrom)} is not a version.`, "Give the one that `tugd node list` shows.");
  if (flags.dryRun && sign !== undefined)
    throw usage("--sign gives the package to the hub, so it has no dry run.", "Sign it first, with no --env.");
  if (files.length > 0 && sign === undefined && env === undefined)
    throw usage(
      "Nothing says what to do with the package.",
      "Add --sign KEYFILE to sign it, and --env to roll it out.",
    );
  const { node, label, waves, bake, maxFailures, wait, retry, now } = flags;
  if (
    env === undefined &&
    (sign === undefined || node || label || waves || bake || maxFailures || wait || retry || now)
  )
    throw usage("No environment is given.", "Add --env.");
}

async function run(files: string[], flags: Flags): Promise<void> {
  checkUsage(files, flags);
  const { env } = flags;
  const { selection, rollout, wait } = planChange({ ...flags, env: env ?? "", waves: flags.waves ?? DEFAULT_WAVES });
  const packages = await Promise.all(files.map((file) => readLocal(file, flags)));
  const { upgradeApi } = await import("../../protocol/routes/upgrades.ts");
  await withHub(flags, async (hub) => {
    for (const one of packages) await giveToHub(hub, one);
    const signed = packages.map(({ version, arch, sha256, signature }) => ({ version, arch, sha256, ...signature }));
    if (env === undefined) {
      const names = signed.map(({ version, arch }) => `${version} for ${arch}`).join(" and ");
      return print(flags, { ok: true, signed }, `The hub has tugd ${names}, signed. Add --env to roll it out.`);
    }
    const { retry, now } = flags;
    const body = {
      ...selection,
      waves: rollout.waves,
      retry,
      now,
      dry_run: flags.dryRun,
      packages: packages.map(({ sha256 }) => sha256),
    };
    const begun = await hub.call(upgradeApi.begin, { params: { env }, body });
    const { version, rollout_id, upgrading, up_to_date, left_alone, warnings } = begun;
    const log = commandLog();
    for (const warning of warnings) log.warn(warning);
    for (const note of byNodes(left_alone)) log.warn(`Left alone: ${note}`);
    const already = up_to_date.length > 0 ? ` Already on ${version}: ${someOf(up_to_date)}.` : "";
    if (flags.dryRun)
      return print(
        flags,
        { ok: true, ...begun },
        `Would upgrade ${someOf(upgrading) || "no node"} to ${version}.${already}`,
      );
    const summary = rollout_id
      ? `Upgrading ${count(upgrading.length, "node")} of ${env} to ${version}, rollout ${rollout_id}.${already}`
      : `No node of ${env} was upgraded.${already}`;
    if (!wait || !rollout_id) return print(flags, { ok: true, ...begun }, summary);
    log.info(summary);
    await (await import("../rollout/follow.ts")).waitForRollout(hub, rollout_id, { ...flags, ...wait }, begun);
  });
}

/** All that is signed comes from the file itself, and nothing from the hub. */
async function readLocal(file: string, { sign, backFrom }: Flags): Promise<Local> {
  const [{ readPackage }, { readSigningKey }, { signPackage }] = await Promise.all([
    import("../../bundle/package.ts"),
    import("../../bundle/signature.ts"),
    import("../../bundle/package-signature.ts"),
  ]);
  const key = sign === undefined ? undefined : await readSigningKey(disk, sign, WHICH_KEY);
  if ((await disk.stat((await disk.realPath(file)) ?? file))?.kind !== "file")
    throw new Failure("INPUT_INVALID", `${file} is not a file.`, {
      remedy: "Give the .tar.gz that `npm run dist` makes.",
    });
  const hash = createHash("sha256");
  let size = 0;
  async function* hashed(): AsyncGenerator<Uint8Array> {
    for await (const chunk of disk.stream(file)) {
      hash.update(chunk);
      size += chunk.length;
      yield chunk;
    }
  }
  const read = { ...(await readPackage(hashed()).catch(located(() => file))), size, sha256: hash.digest("hex") };
  return { ...read, file, signature: key && signPackage(read, key, backFrom) };
}

async function giveToHub(hub: OperatorClient, { file, sha256, signature }: Local): Promise<void> {
  if (!signature) return;
  const [{ uploadPackage }, { upgradeApi }] = await Promise.all([
    import("../operator/packages.ts"),
    import("../../protocol/routes/upgrades.ts"),
  ]);
  await uploadPackage(hub, file);
  await hub.call(upgradeApi.sign, { params: { sha: sha256 }, body: signature });
}
