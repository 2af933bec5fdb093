import { devNull } from "node:os";
import type { Command } from "commander";
import { z } from "zod";
import { Failure } from "../../core/failure.ts";
import { EXIT } from "../../core/failures/policy.ts";
import { runChecks } from "../../node/agent/doctor/doctor.ts";
import { type Finding, failed, ok, skip } from "../../node/agent/doctor/finding.ts";
import { type NodeFlags, nodePaths } from "../../platform/config.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { commandLog, print, redactor } from "../command.ts";
import { askAll, printAnswers } from "../tasks/each.ts";
import { isOnLaptop, isRemote, type TaskFlags, taskCommand } from "../tasks/open.ts";
import { openNode } from "./context.ts";

/** These say nothing until the config can be read. */
const NEED_CONFIG = ["clock", "hub", "vault"];

const findingSchema = z.object({
  name: z.string(),
  status: z.enum(["ok", "warn", "fail", "skip"]),
  detail: z.string(),
  code: z.string().optional(),
  remedy: z.string().optional(),
});

export function define(command: Command): void {
  taskCommand(command, "tugd doctor", "tugd doctor --env prod --node web-1").action((flags: TaskFlags) =>
    isRemote(flags) ? onNodes(flags) : onThisHost(flags),
  );
}

async function onNodes(flags: TaskFlags): Promise<void> {
  const answers = await askAll(flags, { kind: "doctor" }, z.object({ checks: z.array(findingSchema) }));
  const sections = answers.flatMap(({ nodeId, result }) =>
    result ? [`--- ${nodeId} ---`, ...result.checks.map(linesOf)] : [],
  );
  const judged = answers.map((answer) => {
    const bad = answer.result?.checks.filter(({ status }) => status === "fail").map(({ name }) => name) ?? [];
    return bad.length > 0 ? { ...answer, failure: new Failure("CHECK_FAILED", `Failed: ${bad.join(", ")}.`) } : answer;
  });
  printAnswers(flags, judged, sections.join("\n"));
}

async function onThisHost(flags: TaskFlags): Promise<void> {
  const checks = (await findings(flags)).map((finding) => ({ ...finding, detail: redactor.redact(finding.detail) }));
  const healthy = checks.every(({ status }) => status !== "fail");
  process.exitCode = healthy ? EXIT.done : EXIT.failed;
  print(flags, { ok: healthy, checks }, checks.map(linesOf).join("\n"));
  if (!flags.json && (await isOnLaptop(flags)))
    commandLog().info("That was this machine, which is not a node. To check the nodes: `tugd doctor --env ENV`.");
}

async function findings(flags: NodeFlags): Promise<Finding[]> {
  const log = commandLog();
  const { configFile } = nodePaths(flags);
  const { node, verdict } = await openNode(flags, log).then(
    ({ node, hasConfig }) => ({
      node,
      verdict: hasConfig
        ? ok(`${configFile} is valid.`)
        : skip(`There is no ${configFile}: only local stacks run here.`),
    }),
    async (error: unknown) => ({ ...(await openNode({ ...flags, config: devNull }, log)), verdict: failed(error) }),
  );
  const http = undiciHttp();
  const rest = await runChecks(node, http, configFile).finally(() => Promise.all([http.close(), node.engine.close()]));
  const moot = ({ name }: Finding): boolean => verdict.status === "fail" && NEED_CONFIG.includes(name);
  return [
    { name: "config", ...verdict },
    ...rest.map((finding) => (moot(finding) ? { name: finding.name, ...skip("It needs the config.") } : finding)),
  ];
}

function linesOf({ name, status, code, detail, remedy }: Finding): string {
  const head = `${(status === "fail" ? "FAIL" : status).padEnd(6)}${name.padEnd(13)}`;
  return `${head}${code ? `${code}: ` : ""}${detail}${remedy ? `\n${" ".repeat(head.length)}${remedy}` : ""}`;
}
