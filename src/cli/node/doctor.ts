import { devNull } from "node:os";
import type { Command } from "commander";
import { EXIT } from "../../core/failures/policy.ts";
import { runChecks } from "../../node/agent/doctor/doctor.ts";
import { type Finding, failed, ok, skip } from "../../node/agent/doctor/finding.ts";
import { type NodeFlags, nodePaths } from "../../platform/config.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { commandLog, type JsonFlag, print, redactor, runnable } from "../command.ts";
import { nodeOptions, openNode } from "./context.ts";

/** These say nothing until the config can be read. */
const NEED_CONFIG = ["clock", "hub", "vault"];

export function define(command: Command): void {
  runnable(nodeOptions(command), "tugd doctor").action(run);
}

async function run(flags: NodeFlags & JsonFlag): Promise<void> {
  const checks = (await findings(flags)).map((finding) => ({ ...finding, detail: redactor.redact(finding.detail) }));
  const healthy = checks.every(({ status }) => status !== "fail");
  process.exitCode = healthy ? EXIT.done : EXIT.failed;
  print(flags, { ok: healthy, checks }, checks.map(linesOf).join("\n"));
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
