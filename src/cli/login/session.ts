import type { Command } from "commander";
import { formatAge } from "../../core/duration.ts";
import { rightsInWords } from "../../protocol/rights.ts";
import { signInApi } from "../../protocol/routes/sign-in.ts";
import type { Ended } from "../../protocol/sign-in.ts";
import { print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";
import { age } from "../operator/format.ts";
import { usage } from "../usage.ts";

export function define(command: Command): void {
  command.addHelpText("after", "\nExample:\n  tugd session list");
  operatorCommand(command.command("list"), "tugd session list")
    .description("List your sessions; for an admin, everyone's")
    .action(list);
  operatorCommand(
    command.command("revoke"),
    "tugd session revoke 3f9c01a7b2de",
    "tugd session revoke --person ada@example.com",
  )
    .description("End a session and its streams, or all of one person's")
    .argument("[id]", "from `tugd session list`")
    .option("--person <name>", "end every session that this person has")
    .action(revoke);
}

async function list(flags: OperatorFlags): Promise<void> {
  const reply = await withHub(flags, (hub) => hub.call(signInApi.sessions));
  const rows = reply.sessions.map((one) => [
    one.current ? "*" : "",
    ...[one.id, one.person, one.client, one.address ?? "-", age(reply.now, one.created_at)],
    `in ${formatAge(one.expires_at - reply.now)}`,
    one.rights.map(rightsInWords).join("; "),
  ]);
  const header = ["", "ID", "PERSON", "CLIENT", "FROM", "AGE", "EXPIRES", "ROLE"];
  print(flags, reply, rows.length > 0 ? table(header, rows) : "There is no session that you may see.");
}

async function revoke(id: string | undefined, flags: OperatorFlags & { readonly person?: string }): Promise<void> {
  const { person } = flags;
  if ((id === undefined) === (person === undefined))
    throw usage("Give either a session's id or --person.", "See `tugd session list`.");
  const ended = await withHub(flags, (hub) =>
    id === undefined
      ? hub.call(signInApi.endSessions, { query: { person } })
      : hub.call(signInApi.endSession, { params: { id } }),
  );
  print(
    flags,
    ended,
    [...(ended.sessions_ended ? [] : [`${person} has no session.`]), ...endedLines(ended)].join("\n"),
  );
}

export function endedLines({ sessions_ended: count, tokens_left: tokens }: Ended): string[] {
  return [
    count > 0 && `Ended ${count} ${count === 1 ? "session" : "sessions"}.`,
    tokens.length > 0 && `Tokens that they made still work, until \`tugd token revoke\`: ${tokens.join(", ")}.`,
  ].filter((line) => line !== false);
}
