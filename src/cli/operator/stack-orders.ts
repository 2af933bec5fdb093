import type { Command } from "commander";
import { shortSha, someOf } from "../../core/text.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import type { ChangeResult } from "../../protocol/operator.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import {
  type CommandModule,
  commandLog,
  confirm,
  confirmDespiteUsers,
  confirmForGood,
  print,
  table,
} from "../command.ts";
import { waveOptions } from "../rollout/flags.ts";
import {
  type ChangeFlags,
  type ChangePlan,
  changeInput,
  dryRunOption,
  followChange,
  nowOption,
  planChange,
  printDryRun,
  withChangeFlags,
} from "./change.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { count } from "./format.ts";
import { tellPins } from "./pins.ts";

// The commands for a stack that is already published.

function aboutStack(command: Command, ...examples: string[]): Command {
  return operatorCommand(command.argument("<stack>", "the stack's name"), ...examples);
}

type RefreshFlags = ChangeFlags & { readonly pull?: boolean };

export const refresh: CommandModule = {
  define(command) {
    aboutStack(waveOptions(withChangeFlags(command)), "tugd refresh shop --env prod --waves 1,100% --wait")
      .option("--pull", "also take what each tag means now, for services with data too")
      .addOption(nowOption())
      .option("--dry-run", "show the nodes, the secrets that wait there and any refusal, and change nothing")
      .action(async (stack: string, flags: RefreshFlags) => {
        const plan = planChange(flags);
        await withHub(flags, async (hub) => {
          const change = await hub.call(
            stackApi.refresh,
            changeInput(plan, stack, { dry_run: flags.dryRun, now: flags.now, pull: flags.pull }),
          );
          await (flags.dryRun
            ? showRefresh(hub, flags, change)
            : followChange(hub, plan, change, `Refreshing ${stack}`));
          if (flags.pull && plan.wait && !flags.dryRun) await tellPins(hub, flags.env, stack);
        });
      });
  },
};

async function showRefresh(
  hub: OperatorClient,
  flags: RefreshFlags,
  { env_id, stack, ...change }: ChangeResult,
): Promise<void> {
  const page = await hub.call(fleetApi.progress, { params: { env: env_id, stack } });
  const pending = new Map(page.nodes.map(({ node_id, secrets_pending }) => [node_id, secrets_pending]));
  const nodes = change.nodes.map((node) => ({ ...node, secrets_pending: pending.get(node.node_id) ?? [] }));
  for (const warning of change.warnings) commandLog().warn(warning);
  const rows = nodes.map(({ node_id, sha, secrets_pending }) => [
    node_id,
    shortSha(sha ?? ""),
    secrets_pending.join(", ") || "none reported",
  ]);
  const text = [
    table(["NODE", "BUNDLE", "ROTATED SECRETS"], rows),
    `A refresh would have ${count(nodes.length, "node")} read the secrets of ${stack} again${flags.pull ? ", and take the images that `tugd outdated` lists" : ""}. Nothing was changed.`,
  ];
  print(flags, { ok: true, dry_run: true, env_id, stack, nodes, warnings: change.warnings }, text.join("\n"));
}

export const up: CommandModule = {
  define(command) {
    aboutStack(withChangeFlags(command), "tugd up shop --env prod --wait", "tugd up shop --env prod --node web1")
      .addOption(dryRunOption())
      .action(async (stack: string, flags: ChangeFlags) => {
        const plan = planChange(flags);
        await withHub(flags, async (hub) =>
          followAny(
            hub,
            plan,
            await hub.call(stackApi.up, changeInput(plan, stack, { dry_run: flags.dryRun })),
            `Bringing ${stack} up`,
          ),
        );
      });
  },
};

/** `down` and `up` may find nothing to do. */
async function followAny(hub: OperatorClient, plan: ChangePlan, change: ChangeResult, ordered: string): Promise<void> {
  if (plan.flags.dryRun) printDryRun(plan.flags, change);
  else if (change.generation === null) print(plan.flags, { ok: true, ...change }, change.warnings.join(" "));
  else await followChange(hub, plan, change, ordered);
}

export const down: CommandModule = {
  define(command) {
    aboutStack(
      withChangeFlags(command),
      "tugd down shop --env prod --wait",
      "tugd down shop --env staging --purge-volumes --yes",
    )
      .option("--purge-volumes", "also delete its volumes and data; never in production")
      .option("--yes", "do not ask, also if other stacks need it")
      .addOption(dryRunOption())
      .action(
        async (stack: string, flags: ChangeFlags & { readonly purgeVolumes?: boolean; readonly yes?: boolean }) => {
          const plan = planChange(flags);
          if (flags.dryRun) {
            const fields = { purge_volumes: flags.purgeVolumes, despite_users: flags.yes, dry_run: true };
            const input = changeInput(plan, stack, fields);
            return printDryRun(flags, await withHub(flags, (hub) => hub.call(stackApi.down, input)));
          }
          const where = flags.node
            ? `on ${someOf(flags.node)}`
            : `in ${[flags.env, ...(flags.label ?? [])].join(", ")}`;
          const stakes = `This deletes the volumes and data of ${stack} ${where}, unless that is production.`;
          if (flags.purgeVolumes) await confirmForGood(flags, stakes, "Take it down and delete them?");
          else await confirm(flags, `Take ${stack} down ${where}?`);
          await withHub(flags, async (hub) => {
            const change = await confirmDespiteUsers(flags, (despite) => {
              const fields = { purge_volumes: flags.purgeVolumes, despite_users: despite || undefined };
              return hub.call(stackApi.down, changeInput(plan, stack, fields));
            });
            await followAny(hub, plan, change, `Taking ${stack} down`);
          });
        },
      );
  },
};

function freezing(verb: "freeze" | "unfreeze", effect: string): CommandModule {
  return {
    define(command) {
      aboutStack(command, `tugd ${verb} shop --env prod`)
        .requiredOption("--env <env>", "its environment")
        .addOption(dryRunOption())
        .action(async (stack: string, flags: Pick<ChangeFlags, "env" | "dryRun"> & OperatorFlags) => {
          const { dryRun: dry_run } = flags;
          await withHub(flags, (hub) =>
            hub.call(stackApi[verb], { params: { env: flags.env, stack }, body: { dry_run } }),
          );
          const text = dry_run
            ? `${stack} in ${flags.env} would be ${verb === "freeze" ? effect : "unfrozen"}. Nothing was changed.`
            : `${stack} in ${flags.env} is ${effect}.`;
          print(flags, { env_id: flags.env, stack, frozen: verb === "freeze", dry_run }, text);
        });
    },
  };
}

export const freeze: CommandModule = freezing(
  "freeze",
  "frozen: it takes only `rollback`, `down` and `up` until `tugd unfreeze`",
);
export const unfreeze: CommandModule = freezing("unfreeze", "not frozen");
