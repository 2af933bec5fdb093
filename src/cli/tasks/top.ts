import type { Command } from "commander";
import { type Top, topSchema } from "../../protocol/tasks.ts";
import { table } from "../command.ts";
import { askAll, printAnswers } from "./each.ts";
import { type TaskFlags, taskCommand } from "./open.ts";

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

export function define(command: Command): void {
  taskCommand(command, "tugd top --env prod", "tugd top").action(async (flags: TaskFlags) => {
    const answers = await askAll(flags, { kind: "top" }, topSchema);
    const tops = answers.flatMap(({ nodeId, result }) => (result ? { ...result, node: nodeId ?? "this host" } : []));
    const nodes = tops.map((top) => [top.node, ...nodeCells(top)]);
    const containers = tops
      .flatMap(({ node, containers }) => containers.map((container) => ({ ...container, node })))
      .sort((a, b) => (b.cpu_percent ?? 0) - (a.cpu_percent ?? 0) || (b.memory_bytes ?? 0) - (a.memory_bytes ?? 0))
      .map((one) => [one.node, one.stack, one.name, one.state, ...containerCells(one)]);
    const tables = [
      nodes.length > 0 && table(["NODE", "CPU", "LOAD", "MEMORY", "DISK", "RESTARTS"], nodes),
      containers.length > 0 &&
        table(["NODE", "STACK", "CONTAINER", "STATE", "CPU", "MEMORY", "DISK", "RESTARTS"], containers),
    ];
    printAnswers(flags, answers, tables.filter(Boolean).join("\n\n"));
  });
}

function nodeCells(top: Top): string[] {
  return [
    `${percent(top.cpu_percent)} of ${top.cpus}`,
    top.load.toFixed(2),
    share(top.memory_used_bytes, top.memory_bytes),
    share(top.disk_used_bytes, top.disk_bytes),
    String(top.containers.reduce((sum, { restarts }) => sum + restarts, 0)),
  ];
}

function containerCells({ cpu_percent, memory_bytes, disk_bytes, restarts }: Top["containers"][number]): string[] {
  return [percent(cpu_percent), size(memory_bytes), size(disk_bytes), String(restarts)];
}

function percent(value: number | null): string {
  return value === null ? "-" : `${Math.round(value)}%`;
}

function share(used: number | null, whole: number | null): string {
  return used === null || !whole ? "-" : `${percent((used / whole) * 100)} of ${size(whole)}`;
}

function size(bytes: number | null): string {
  if (bytes === null) return "-";
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power > 0 ? 1 : 0)} ${UNITS[power]}`;
}
