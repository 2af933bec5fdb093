import type { Command } from "commander";
import { isFailure } from "../../core/failure.ts";
import { shortDigest } from "../../core/text.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { type ImageList, type ImageView, imageApi } from "../../protocol/routes/images.ts";
import { commandLog, print, table } from "../command.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { age, brief, count } from "./format.ts";

interface Flags extends OperatorFlags {
  readonly env?: string;
  readonly stack?: string;
  readonly all?: boolean;
  readonly cached?: boolean;
}

const HEADER = ["ENV", "STACK", "IMAGE", "STATE", "RUNS", "LATEST", "CHECKED", "DETAIL"];
const SETTLED = ["current", "shipped", "unpinned"];
/** The hub waits for the nodes' answers, after it has asked for each stack. */
const TIMEOUT_MS = 180_000;

export function define(command: Command): void {
  operatorCommand(command, "tugd outdated", "tugd outdated --env prod --stack shop --all")
    .option("--env <env>", "only this environment")
    .option("--stack <name>", "only this stack")
    .option("--all", "also the images that are current, shipped or not pinned")
    .option("--cached", "show what the registries last said, and do not ask them now")
    .action(async (flags: Flags) => {
      const { now, images: all, warnings } = await withHub(flags, (hub) => listImages(hub, flags));
      for (const warning of warnings) commandLog().warn(warning);
      const having = (state: ImageView["state"]): number => all.filter((image) => image.state === state).length;
      const images = all.filter(({ state }) => flags.all || !SETTLED.includes(state));
      const rows = images.map((one) => [
        ...[one.env_id, one.stack, one.image, one.state],
        ...[one.digest, one.latest].map((digest) => (digest ? shortDigest(digest) : "-")),
        age(now, one.checked_at),
        brief(one.detail),
      ]);
      const unpinned =
        having("unpinned") > 0 ? ` ${count(having("unpinned"), "image")} not pinned; --all says why.` : "";
      const none =
        all.length > 0
          ? `Nothing is outdated: ${count(having("current"), "image")} current.${unpinned}`
          : "No images are pinned. A publish pins its stack's.";
      print(flags, { now, images, warnings }, rows.length > 0 ? table(HEADER, rows) : none);
    });
}

/** A viewer may see what is known, but not have nodes ask. */
async function listImages(hub: OperatorClient, { env, stack, cached }: Flags): Promise<ImageList> {
  const known = (): Promise<ImageList> => hub.call(imageApi.list, { query: { env, stack } });
  if (cached) return known();
  return hub.call(imageApi.check, { body: { env, stack }, timeoutMs: TIMEOUT_MS }).catch((error: unknown) => {
    if (isFailure(error, "FORBIDDEN")) return known();
    throw error;
  });
}
