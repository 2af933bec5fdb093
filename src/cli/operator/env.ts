import type { Command } from "commander";
import { someOf } from "../../core/text.ts";
import type { EnvRemoval } from "../../protocol/removal.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { confirmForGood, print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { count } from "./format.ts";

export function define(command: Command): void {
  command.addHelpText("after", "\nExample:\n  tugd env add staging --no-production");
  operatorCommand(command.command("add <env>"), "tugd env add prod", "tugd env add staging --no-production")
    .description("Create an environment")
    .option("--no-production", "allow purging volumes, and roll rotated secrets out unasked")
    .action(async (env_id: string, flags: OperatorFlags & { readonly production: boolean }) => {
      const added = await withHub(flags, (hub) =>
        hub.call(fleetApi.addEnv, { body: { env_id, production: flags.production } }),
      );
      print(flags, added, `${env_id} is ready, as ${flags.production ? "" : "not "}production.`);
    });

  operatorCommand(command.command("list"), "tugd env list")
    .description("List the environments")
    .action(async (flags: OperatorFlags) => {
      const { envs } = await withHub(flags, (hub) => hub.call(fleetApi.listEnvs));
      const rows = envs.map((env) => [env.env_id, env.production ? "yes" : "no", String(env.nodes)]);
      print(flags, { envs }, table(["ENV", "PRODUCTION", "NODES"], rows));
    });

  operatorCommand(command.command("remove <env>"), "tugd env remove staging")
    .description("Remove an environment that has no nodes left, with its stacks, vars and secrets")
    .option("--yes", "do not ask")
    .action(async (env: string, flags: OperatorFlags & { readonly yes?: boolean }) => {
      const removed = await withHub(flags, async (hub) => {
        const removal = await hub.call(fleetApi.envRemoval, { params: { env } });
        await confirmForGood(flags, `This deletes ${env} from the hub. ${lossesOf(removal)}`, "Remove it?");
        return hub.call(fleetApi.removeEnv, { params: { env } });
      });
      print(flags, { ...removed, removed: true }, `Removed ${env}. ${lossesOf(removed)}`);
    });
}

function lossesOf({ stacks, secrets, vars, nodes, tokens, channels }: EnvRemoval): string {
  const parts = [
    stacks.length > 0 && `the bundles and history of ${someOf(stacks)}`,
    secrets.length > 0 && `${count(secrets.length, "secret")} (${someOf(secrets)})`,
    vars > 0 && count(vars, "var"),
    nodes.length > 0 && `the records of the revoked ${someOf(nodes)}`,
    tokens.length > 0 && `${count(tokens.length, "token")} (${someOf(tokens)})`,
    channels.length > 0 && `${count(channels.length, "notification channel")} (${someOf(channels)})`,
  ].filter(Boolean);
  return `${parts.length > 0 ? `With it: ${parts.join("; ")}. ` : ""}Nothing on any host is touched.`;
}
