import type { Command } from "commander";
import { packageApi } from "../../protocol/routes/packages.ts";
import { print } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { uploadPackage } from "../operator/packages.ts";

export function define(command: Command): void {
  operatorCommand(command, "tugd hub add-package tugd-0.2.0-linux-arm64.tar.gz")
    .argument("<file>", "a package from `npm run dist`")
    .action(run);
}

function run(file: string, flags: OperatorFlags): Promise<void> {
  return withHub(flags, async (hub) => {
    const { hub_version } = await hub.call(packageApi.list);
    const added = await uploadPackage(hub, file);
    const use =
      added.version === hub_version
        ? `The install kit now gives it to ${added.arch} hosts.`
        : `The install kit does not use it while the hub runs ${hub_version}.`;
    print(flags, added, `Added tugd ${added.version} for ${added.arch}, with Node.js ${added.node}. ${use}`);
  });
}
