import type { Command } from "commander";
import { Failure } from "../../core/failure.ts";
import { parsePlan } from "../../hub/placement/rules/plan.ts";
import { systemDisk } from "../../platform/disk.ts";
import { type Plan, planSchema } from "../../protocol/placement/plan.ts";
import { inEnv, placementApi } from "../../protocol/routes/placement.ts";
import { commandLog, confirmForGood, print, readStdin } from "../command.ts";
import { withHub } from "../operator/connect.ts";
import { type PlacementFlags, placementCommand } from "./plan.ts";
import { parsePlanFile } from "./plan-file.ts";

interface ApplyFlags extends PlacementFlags {
  readonly check?: boolean;
  readonly withoutData?: boolean;
  readonly yes?: boolean;
}

export function define(command: Command): void {
  placementCommand(command, "tugd placement apply plan.yaml --env prod")
    .argument(
      "<file>",
      "the plan in YAML or JSON, or - for stdin; with no `revision` or `nodes`, the current ones hold",
    )
    .option("--check", "only validate the file, with no hub or node contacted")
    .option("--without-data", "give stacks to other nodes although their data stays on the old ones")
    .option("--yes", "do not ask first")
    .action(run);
}

/** A file with no `nodes` means the hub's, which are not known here: each node that it names is taken to be one. */
function checkAlone(written: Record<string, unknown>): Omit<Plan, "nodes"> {
  const deployments = Object.values(planSchema.safeParse(written).data?.deployments ?? {});
  const named = deployments.flatMap(({ instances }) => instances.map(({ node }) => [node, null]));
  const { nodes: _, ...plan } = parsePlan({ ...written, nodes: Object.fromEntries(named) });
  return plan;
}

async function run(file: string, flags: ApplyFlags): Promise<void> {
  const content = file === "-" ? await readStdin() : await systemDisk.read(file);
  if (!content) throw new Failure("FILE_ACCESS", `There is no file ${file}.`, { remedy: "Check the path." });
  const written = parsePlanFile(content, file);
  if (flags.check && "nodes" in written) return print(flags, { plan: parsePlan(written) }, "The plan is valid.");
  if (flags.check) return print(flags, { plan: checkAlone(written) }, "The plan is valid, if the hub lists its nodes.");
  const stakes = "A stack that this plan gives to another node starts there without the data that it has now.";
  if (flags.withoutData) await confirmForGood(flags, stakes, "Save it?");
  await withHub(flags, async (hub) => {
    const { revision, nodes } = (await hub.call(inEnv(placementApi.list), { params: { env: flags.env } })).plan;
    const query = { without_data: flags.withoutData };
    const body = parsePlan({ revision, nodes, ...written });
    const { plan } = await hub.call(inEnv(placementApi.save), { params: { env: flags.env }, body, query });
    const { fenced } = await hub.call(inEnv(placementApi.work), { params: { env: flags.env } });
    const stacks = Object.keys(plan.deployments);
    const needed = Object.keys(plan.nodes).filter((id) => stacks.length > 0 && !fenced.some(({ node }) => node === id));
    const saved = `Saved revision ${plan.revision} of the plan of ${flags.env}.`;
    const warning = `While any of these nodes is unreachable, no placed stack (${stacks.join(", ")}) can be deployed, or started after a reboot: ${needed.join(", ")}.`;
    if (flags.json && needed.length > 0) commandLog().info(warning);
    print(flags, { plan, outage_blocks_starts: needed }, needed.length > 0 ? `${saved}\n${warning}` : saved);
  });
}
