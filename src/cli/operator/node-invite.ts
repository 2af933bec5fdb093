import type { Command } from "commander";
import { formatAge, parseDurationMs } from "../../core/duration.ts";
import { someOf } from "../../core/text.ts";
import { inviteApi } from "../../protocol/routes/invites.ts";
import { commandLog, parsePairs, print, repeatable, table } from "../command.ts";
import { NO_UPGRADE_KEY, upgradeKeys } from "../upgrade/keys.ts";
import { usage } from "../usage.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { pairsCell } from "./format.ts";
import { type LineFlags, lineOptions, withKitOptions } from "./node-add.ts";

interface CreateFlags extends OperatorFlags, LineFlags {
  readonly env: string;
  readonly label?: readonly string[];
  readonly count: string;
  readonly expires: string;
  readonly autoApprove?: boolean;
  readonly prefix?: string;
}

export function defineInvites(node: Command): void {
  const example = "tugd node invite --env prod --label role=web --count 50 --expires 30d";
  const invite = node.command("invite").description("Make a line that many hosts can use, list invites, or end one");
  invite.addHelpText("after", `\nSee \`tugd node invite create --help\` for its options.\n\nExample:\n  ${example}`);
  const create = operatorCommand(invite.command("create", { isDefault: true }), example)
    .description("Make a line that gives each host that runs it an id and a key of its own (the default)")
    .requiredOption("--env <env>", "the environment of its nodes")
    .option("--label <K=V>", "a label for each of them (repeatable)", repeatable)
    .option("--count <number>", "how many hosts may use it", "10")
    .option("--expires <duration>", "how long it works", "24h")
    .option("--auto-approve", "let hosts in without `tugd node approve`")
    .option("--prefix <name>", "what their ids start with (default: the host's name)");
  lineOptions(create).action(makeInvite);
  operatorCommand(invite.command("list"), "tugd node invite list")
    .description("List the invites")
    .option("--env <env>", "only this environment")
    .action(list);
  operatorCommand(invite.command("revoke <id>"), "tugd node invite revoke 5d41c7e2a0")
    .description("End an invite, and turn away the hosts that wait under it")
    .action(revoke);

  operatorCommand(node.command("approve <node...>"), "tugd node approve web-3f9c1a")
    .description("Let in hosts that came by an invite")
    .action(approve);
  operatorCommand(node.command("reject <node>"), "tugd node reject web-3f9c1a")
    .description("Turn away a host that waits for approval")
    .action(async (node_id: string, flags: OperatorFlags) => {
      await withHub(flags, (hub) => hub.call(inviteApi.reject, { params: { node: node_id } }));
      print(flags, { node_id, rejected: true }, `Turned ${node_id} away. It can ask again while its invite is open.`);
    });
}

async function makeInvite(flags: CreateFlags): Promise<void> {
  if (!/^[1-9]\d*$/.test(flags.count)) {
    throw usage(`${JSON.stringify(flags.count)} is not a number of hosts.`, "Write it like --count 50.");
  }
  const body = {
    labels: parsePairs(flags.label),
    count: Number(flags.count),
    expires_in_s: parseDurationMs(flags.expires) / 1000,
    auto_approve: flags.autoApprove,
    prefix: flags.prefix,
    upgrade_keys: await upgradeKeys(flags.upgradeKey),
  };
  const made = await withHub(flags, (hub) => hub.call(inviteApi.create, { params: { env: flags.env }, body }));
  const install = withKitOptions(made.install, flags);
  if (!flags.json) {
    const log = commandLog();
    const hosts = made.count === 1 ? "One host" : `Up to ${made.count} hosts`;
    log.info(`${hosts} can run this line as root, within ${flags.expires}. It is not shown again.`);
    log.info(
      made.auto_approve
        ? `Each becomes a node of ${made.env_id} at once, and can read the secrets of the stacks that it gets.`
        : "Each then waits for `tugd node approve`.",
    );
    log.info(`End it with \`tugd node invite revoke ${made.id}\`.`);
    if (!body.upgrade_keys) log.info(NO_UPGRADE_KEY);
  }
  print(flags, { ...made, install }, install);
}

async function list(flags: OperatorFlags & { readonly env?: string }): Promise<void> {
  const reply = await withHub(flags, (hub) => hub.call(inviteApi.list, { query: { env: flags.env } }));
  const rows = reply.invites.map((invite) => [
    ...[invite.id, invite.env_id, invite.state.replace("_", " "), `${invite.used} of ${invite.count}`],
    invite.state === "open" ? `in ${formatAge(invite.expires_at - reply.now)}` : "-",
    ...[invite.auto_approve ? "automatic" : "by hand", invite.created_by, pairsCell(invite.labels)],
  ]);
  const header = ["INVITE", "ENV", "STATE", "USED", "EXPIRES", "APPROVAL", "BY", "LABELS"];
  print(flags, reply, rows.length > 0 ? table(header, rows) : "No invites. Make one with `tugd node invite`.");
}

async function revoke(id: string, flags: OperatorFlags): Promise<void> {
  const { rejected } = await withHub(flags, (hub) => hub.call(inviteApi.revoke, { params: { id } }));
  const turned = rejected.length > 0 ? ` Turned away: ${someOf(rejected)}.` : "";
  const text = `Revoked the invite ${id}.${turned} The nodes that it let in stay, until \`tugd node revoke\`.`;
  print(flags, { id, revoked: true, rejected }, text);
}

async function approve(ids: string[], flags: OperatorFlags): Promise<void> {
  await withHub(flags, async (hub) => {
    for (const node of ids) await hub.call(inviteApi.approve, { params: { node } });
  });
  print(flags, { approved: ids }, `Approved ${ids.join(", ")}. An agent that runs joins within about a minute.`);
}
