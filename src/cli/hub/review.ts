import type { Command } from "commander";
import { formatAge } from "../../core/duration.ts";
import { printable } from "../../core/text.ts";
import type { Review } from "../../protocol/backup.ts";
import { hubApi } from "../../protocol/routes/hub.ts";
import { confirm, print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "../operator/connect.ts";

interface ReviewFlags extends OperatorFlags {
  readonly accept?: boolean;
  readonly allowOffline?: boolean;
  readonly yes?: boolean;
}

const NEXT =
  "A publish, `var set` or `secret set` made now takes effect on acceptance. When all is right, run `tugd hub review --accept`.";

export function define(command: Command): void {
  operatorCommand(command, "tugd hub review", "tugd hub review --accept")
    .option("--accept", "say that the differences and revocations are reviewed, and let the hub give orders again")
    .option("--allow-offline", "accept although some nodes have not been heard since the restore")
    .option("--yes", "do not ask")
    .action((flags: ReviewFlags) => run(flags));
}

function run(flags: ReviewFlags): Promise<void> {
  return withHub(flags, async (hub) => {
    const review = await hub.call(hubApi.reviewRestore);
    if (review.taken_at === null) return print(flags, review, "This hub is not waiting for a review.");
    const text = describe(review, review.taken_at);
    if (!flags.accept) return print(flags, review, `${text}\n\n${NEXT}`);
    process.stderr.write(`${printable(text)}\n\n`);
    await confirm(flags, "Is all of that right, and has every revocation since the backup been made again?");
    const body = { allow_offline: flags.allowOffline ?? false };
    const accepted = await hub.call(hubApi.acceptRestore, { body });
    print(flags, { ...review, ...accepted }, "Accepted. The hub gives orders again.");
  });
}

function describe(review: Review, takenAt: number): string {
  const names = (list: readonly string[]): string => list.join(", ") || "none";
  const rows = review.differences.map(({ env_id, node_id, stack, detail }) => [env_id, node_id, stack, detail]);
  return [
    `This hub was started from the backup of ${new Date(takenAt).toISOString()} (${formatAge(Date.now() - takenAt)} ago).`,
    rows.length > 0
      ? table(["ENV", "NODE", "STACK", "DIFFERENCE"], rows)
      : "The nodes that were heard run what the backup says.",
    `Not heard since the restore: ${names(review.silent_nodes)}.`,
    ...review.notes,
    [
      "These are trusted, as in the backup. If you revoked one of them since, revoke it again:",
      `  nodes (tugd node revoke): ${names(review.trusted_nodes)}`,
      `  tokens (tugd token revoke): ${names(review.trusted_tokens)}`,
    ].join("\n"),
    "Nodes added after the backup are unknown here, whatever they run, and must enrol again.",
  ].join("\n\n");
}
