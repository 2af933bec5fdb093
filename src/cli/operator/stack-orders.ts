import type { Command } from "commander";
import { shortSha, someOf } from "../../core/text.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { type CommandModule, confirm, confirmForGood, print } from "../command.ts";
import { waveOptions } from "../rollout/flags.ts";
import { type ChangeFlags, changeInput, followChange, planChange, withChangeFlags } from "./change.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";

// The orders that an operator gives about a stack that is already published.

function aboutStack(command: Command, ...examples: string[]): Command {
  return operatorCommand(command.argument("<stack>", "the stack's name"), ...examples);
}

export const rollback: CommandModule = {
  define(command) {
    aboutStack(
      withChangeFlags(command),
      "tugd rollback shop --env prod --wait",
      "tugd rollback shop --env prod --to 3f9c2a71be04",
    )
      .option("--to <sha>", "a sha from `tugd history` (default: each node's last healthy one before)")
      .action(async (stack: string, flags: ChangeFlags & { readonly to?: string }) => {
        const plan = planChange(flags);
        await withHub(flags, async (hub) => {
          const change = await hub.call(stackApi.rollback, changeInput(plan, stack, { to: flags.to?.toLowerCase() }));
          const shas = [...new Set(change.nodes.flatMap((node) => node.sha ?? []))];
          const to = shas.length > 0 ? ` to ${someOf(shas.map(shortSha))}` : "";
          await followChange(hub, plan, change, `Rolling ${stack} back${to}`, {
            sha: shas.length === 1 ? shas[0] : null,
          });
        });
      });
  },
};

export const refresh: CommandModule = {
  define(command) {
    aboutStack(waveOptions(withChangeFlags(command)), "tugd refresh shop --env prod --waves 1,100% --wait").action(
      async (stack: string, flags: ChangeFlags) => {
        const plan = planChange(flags);
        await withHub(flags, async (hub) =>
          followChange(
            hub,
            plan,
            await hub.call(stackApi.refresh, changeInput(plan, stack, {})),
            `Refreshing ${stack}`,
          ),
        );
      },
    );
  },
};

export const down: CommandModule = {
  define(command) {
    aboutStack(
      withChangeFlags(command),
      "tugd down shop --env prod --wait",
      "tugd down shop --env staging --purge-volumes --yes",
    )
      .option("--purge-volumes", "also delete its volumes and data; never in production")
      .option("--yes", "do not ask")
      .action(
        async (stack: string, flags: ChangeFlags & { readonly purgeVolumes?: boolean; readonly yes?: boolean }) => {
          const plan = planChange(flags);
          const where = flags.node
            ? `on ${someOf(flags.node)}`
            : `in ${[flags.env, ...(flags.label ?? [])].join(", ")}`;
          const stakes = `This deletes the volumes and data of ${stack} ${where}, unless that is production.`;
          if (flags.purgeVolumes) await confirmForGood(flags, stakes, "Take it down and delete them?");
          else await confirm(flags, `Take ${stack} down ${where}?`);
          await withHub(flags, async (hub) => {
            const change = await hub.call(
              stackApi.down,
              changeInput(plan, stack, { purge_volumes: flags.purgeVolumes }),
            );
            await followChange(hub, plan, change, `Taking ${stack} down`);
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
        .action(async (stack: string, flags: OperatorFlags & { readonly env: string }) => {
          await withHub(flags, (hub) => hub.call(stackApi[verb], { params: { env: flags.env, stack } }));
          print(flags, { env_id: flags.env, stack, frozen: verb === "freeze" }, `${stack} in ${flags.env} ${effect}.`);
        });
    },
  };
}

export const freeze: CommandModule = freezing(
  "freeze",
  "is frozen: it takes only `rollback` and `down` until `tugd unfreeze`",
);
export const unfreeze: CommandModule = freezing("unfreeze", "is not frozen");
