import { join } from "node:path";
import type { Command } from "commander";
import { readCommit } from "../../bundle/commit.ts";
import { type Packed, packFolder } from "../../bundle/pack.ts";
import { renamed } from "../../bundle/project-settings.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import { together } from "../../core/queue.ts";
import { shortSha } from "../../core/text.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import type { OperatorClient } from "../../platform/hub/operator.ts";
import { scratchDisk, withWorkDir } from "../../platform/work-dir.ts";
import type { TracedCommit } from "../../protocol/commit.ts";
import type { BodyOf } from "../../protocol/routes/contract.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { type PackFlags, packOptions, withPackFlags } from "../author/pack.ts";
import { commandLog } from "../command.ts";
import { showPreview } from "../preview.ts";
import { lockstepOptions, waveOptions } from "../rollout/flags.ts";
import { usage } from "../usage.ts";
import { type ChangeFlags, changeInput, followChange, nowOption, planChange, withChangeFlags } from "./change.ts";
import { operatorCommand, withHub } from "./connect.ts";
import { imagesIn, tellPins, unpinnedAhead } from "./pins.ts";
import { unsetVars } from "./unset-vars.ts";

interface Flags extends PackFlags, ChangeFlags {
  readonly allowRollback?: boolean;
  readonly allNodes?: boolean;
  readonly pull?: boolean;
  readonly shipImages?: boolean;
  readonly replicas?: number;
  readonly dryRun?: boolean;
}

const UPLOAD_TIMEOUT_MS = 30 * 60_000;

export function define(command: Command): void {
  withChangeFlags(withPackFlags(command))
    .option("--all-nodes", "to the whole environment (default: where the stack is; at first, everywhere)")
    .option("--allow-rollback", "also to nodes that ran this bundle before a later one")
    .option("--pull", "also take newer images for services with data, such as a database")
    .option("--ship-images", "send the images from this machine's Docker through the hub, for nodes with no registry")
    .addOption(nowOption())
    .option("--replicas <count>", "only to this many of the selected nodes, the same ones each time", parseReplicas)
    .option("--dry-run", "show the nodes, what would change on them and any refusal, and change nothing")
    .action((dir: string, flags: Flags) => (flags.dryRun ? preview : publish)(dir, flags));
  lockstepOptions(waveOptions(command));
  operatorCommand(
    command,
    "tugd publish ./shop --env prod --wait",
    "tugd publish ./shop --env prod --label tier=canary --var TAG=1.4.2",
    "tugd publish ./shop --env prod --waves 1,25%,100% --bake 5m --wait",
    "tugd publish ./shop --env prod --lockstep --witness gateway --wait",
  );
}

export function parseReplicas(text: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw usage(`${JSON.stringify(text)} is not a number of replicas.`, "Give 1 or more.");
}

async function publish(dir: string, flags: Flags): Promise<void> {
  const plan = planChange(flags);
  await withHub(flags, async (hub) => {
    // The order goes out before the folder is cleared away.
    const { sha, manifest, change, unpinned } = await withWorkDir("publish", async (workDir) => {
      const [{ packed, unsetOn, before }, commit] = await together([prepare(hub, dir, flags, workDir), commitAt(dir)]);
      const { sha, manifest } = packed;
      const change = await hub.call(stackApi.publish, changeInput(plan, manifest.stack, fieldsOf(sha, commit, flags)));
      const warnings = [...change.warnings, ...unsetOn(change.nodes.map(({ node_id }) => node_id))];
      return { sha, manifest, change: { ...change, warnings }, unpinned: unpinnedAhead(packed, before) };
    });
    if (plan.wait && change.nodes.length === 0) {
      throw new Failure(
        "DEPLOY_FAILED",
        `${manifest.stack} is published, but runs nowhere. ${change.warnings.join(" ")}`,
        {
          remedy: `See \`tugd node list --env ${flags.env}\`.`,
        },
      );
    }
    await followChange(hub, plan, change, `Published ${manifest.stack} ${shortSha(sha)}`, { sha });
    if (plan.wait) await tellPins(hub, flags.env, manifest.stack);
    else for (const note of unpinned) commandLog().info(note);
  });
}

async function preview(dir: string, flags: Flags): Promise<void> {
  const plan = planChange(flags);
  const { previewPublish } = await import("./publish-preview.ts");
  await withHub(flags, async (hub) => {
    await withWorkDir("publish", async (workDir) => {
      const packed = await pack(hub, dir, flags, workDir);
      const found = await previewPublish(hub, plan, packed, fieldsOf(packed.sha, await commitAt(dir), flags), workDir);
      const nodes = found.forecasts.flatMap((forecast) => forecast.nodes);
      const unset = found.refusal ? [] : (await unsetVars(hub, flags.env, packed))(nodes);
      showPreview(flags, { ...found, notes: [...found.notes, ...unset] });
    });
  });
}

function commitAt(dir: string): Promise<TracedCommit | undefined> {
  return readCommit(dir, (warning) => commandLog().warn(warning));
}

function fieldsOf(sha: string, commit: TracedCommit | undefined, flags: Flags): BodyOf<typeof stackApi.publish> {
  return {
    sha,
    commit,
    all_nodes: flags.allNodes,
    allow_rollback: flags.allowRollback,
    pull: flags.pull,
    now: flags.now,
    replicas: flags.replicas,
  };
}

async function pack(hub: OperatorClient, dir: string, flags: Flags, workDir: string): Promise<Packed> {
  const outFile = join(workDir, "bundle.tgz");
  const exclude = flags.tokenFile ? [flags.tokenFile] : [];
  const options = { ...packOptions(flags), exclude, outFile };
  const packed = flags.shipImages
    ? await (await import("./ship-images.ts")).packWithImages(hub, dir, options, flags)
    : await packFolder(dir, options, scratchDisk);
  for (const warning of packed.warnings) commandLog().warn(warning);
  const { formerName, manifest } = packed;
  if (formerName && (await isPublished(hub, flags.env, formerName))) {
    throw renamed(formerName, manifest.stack, `in ${flags.env}`);
  }
  return packed;
}

/** A stack that the token may not see is not one that it has published. */
function isPublished(hub: OperatorClient, env: string, stack: string): Promise<boolean> {
  return hub.call(fleetApi.history, { params: { env, stack } }).then(
    () => true,
    (error: unknown) => (isFailure(error, "STACK_UNKNOWN", "FORBIDDEN") ? false : Promise.reject(error)),
  );
}

/** Packs and uploads the bundle, and meanwhile asks the hub what the notes on this publish will need. */
async function prepare(hub: OperatorClient, dir: string, flags: Flags, workDir: string) {
  const packed = await pack(hub, dir, flags, workDir);
  const place = { env: flags.env, stack: packed.manifest.stack };
  const [, unsetOn, before] = await together([
    hub.call(stackApi.upload, {
      params: { ...place, sha: packed.sha },
      upload: { bytes: disk.stream(packed.file), size: (await disk.stat(packed.file))?.size },
      timeoutMs: UPLOAD_TIMEOUT_MS,
    }),
    unsetVars(hub, flags.env, packed),
    flags.wait ? [] : imagesIn(hub, place),
  ]);
  return { packed, unsetOn, before };
}
