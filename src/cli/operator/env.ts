import type { Command } from "commander";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";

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
}
