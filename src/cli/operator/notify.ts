import type { Command } from "commander";
import { tokenIn } from "../../core/decode.ts";
import { formatAge } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { nearest } from "../../core/text.ts";
import { EVENT_KINDS } from "../../protocol/events.ts";
import { DEFAULT_KINDS } from "../../protocol/notify.ts";
import { notifyApi } from "../../protocol/routes/notify.ts";
import { commandLog, print, readStdin, repeatable, table } from "../command.ts";
import { usage } from "../usage.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";

interface AddFlags extends OperatorFlags {
  readonly env?: readonly string[];
  readonly on?: readonly string[];
}

const EXAMPLES = [
  "tugd notify add ops https://hooks.slack.com/services/T000/B000/XXXX --env prod",
  "tugd notify add team https://discord.com/api/webhooks/ID/TOKEN",
  "tugd notify add phone https://ntfy.sh/TOPIC --on stack.unhealthy,node.offline",
  "tugd notify add chat 'https://api.telegram.org/botTOKEN/sendMessage?chat_id=CHAT'",
  "tugd notify add mail 'smtp://USER:PASSWORD@mail.example.com?from=tugd@example.com&to=ops@example.com'",
  "tugd notify add pager https://example.com/hooks/tugd",
];

export function define(command: Command): void {
  command.addHelpText("after", `\nExample:\n  ${EXAMPLES[0]}`);
  operatorCommand(command.command("add"), ...EXAMPLES)
    .description("Send notifications to a webhook, Slack, Discord, ntfy, Telegram or mail")
    .argument("<name>", "the channel's name")
    .argument("<url>", "where to send, or - to read that from stdin; for your own server, begin like ntfy+https://")
    .option("--env <env>", "only for this environment, and the hub itself (repeatable)", repeatable)
    .option("--on <kinds>", "kinds of event, with commas; `default` is every trouble and its recovery", repeatable)
    .action(add);
  operatorCommand(command.command("list"), "tugd notify list")
    .description("List the channels, and whether their messages arrive")
    .action(list);
  operatorCommand(command.command("test <name>"), "tugd notify test ops")
    .description("Send a message now")
    .action(test);
  operatorCommand(command.command("remove <name>"), "tugd notify remove ops")
    .description("Remove a channel")
    .action(async (name: string, flags: OperatorFlags) => {
      await withHub(flags, (hub) => hub.call(notifyApi.remove, { params: { name } }));
      print(flags, { name, removed: true }, `Removed ${name}.`);
    });
}

async function add(name: string, given: string, flags: AddFlags): Promise<void> {
  const on = flags.on?.flatMap((kinds) => kinds.split(",").map((kind) => kind.trim()));
  const kinds = [DEFAULT_KINDS, ...Object.keys(EVENT_KINDS)];
  const unknown = on?.find((kind) => !kinds.includes(kind));
  if (unknown !== undefined)
    throw usage(`There is no kind of event ${JSON.stringify(unknown)}.`, `Did you mean ${nearest(unknown, kinds)}?`);
  const url = given === "-" ? (tokenIn(await readStdin()) ?? "") : given;
  const added = await withHub(flags, (hub) => hub.call(notifyApi.add, { body: { name, url, envs: flags.env, on } }));
  const done = `Added the ${added.type} channel ${name}. Try it with \`tugd notify test ${name}\`.`;
  if (added.secret && !flags.json)
    commandLog().info(`${done} Its messages are signed with this secret, so save it now:`);
  print(flags, added, added.secret ?? done);
}

async function list(flags: OperatorFlags): Promise<void> {
  const reply = await withHub(flags, (hub) => hub.call(notifyApi.list));
  const rows = reply.channels.map(({ name, type, envs, on, state, sent_at, failure }) => [
    name,
    type,
    envs.join(",") || "all",
    on.join(","),
    state,
    sent_at === null ? "never" : `${formatAge(reply.now - sent_at)} ago`,
    failure ? `For ${formatAge(reply.now - failure.since)}: ${failure.detail}` : "",
  ]);
  const header = ["NAME", "TYPE", "ENVS", "ON", "STATE", "LAST SENT", "DETAIL"];
  print(
    flags,
    reply,
    rows.length > 0 ? table(header, rows) : "Nobody is notified. Add a channel with `tugd notify add`.",
  );
}

async function test(name: string, flags: OperatorFlags): Promise<void> {
  const channel = await withHub(flags, (hub) => hub.call(notifyApi.test, { params: { name } }));
  if (channel.failure) throw new Failure("NOTIFY_FAILED", `The test did not reach ${name}. ${channel.failure.detail}`);
  print(flags, channel, `${name} took the test message.`);
}
