import { dirname, resolve } from "node:path";
import type { FileSystem } from "./file-system.ts";

function mapText(value: unknown, change: (text: string) => string) {
  return JSON.parse(JSON.stringify(value, (_, part) => (typeof part === "string" ? change(part) : part)));
}

function readEnv(text = "") {
  return Object.fromEntries([...text.matchAll(/^(\w+)="?(.*?)"?$/gm)].map(([, name, value]) => [name, value]));
}

function longMount(mount: string | object, base: string) {
  if (typeof mount !== "string") return mount;
  const [source, target, mode] = mount.split(":");
  if (!target) return { type: "volume", target: source, volume: {} };
  const rest = { target, ...(mode === "ro" && { read_only: true }) };
  if (!source.startsWith(".")) return { type: "volume", source, ...rest, volume: {} };
  return { type: "bind", source: resolve(base, source), ...rest, bind: { create_host_path: true } };
}

/** Loads a Compose file that is written as JSON, as far as the simulated stacks use Compose. */
export function loadModel(files: FileSystem, project: string, file: string, envFile?: string, input?: string) {
  const env = readEnv(envFile && files.text(envFile));
  const written = JSON.parse(input ?? files.require(file).data.toString());
  const model = mapText(written, (text) => text.replace(/\$\$|\$\{(\w+)\}/g, (_, name) => (name ? env[name] : "$")));
  for (const service of Object.values<{ volumes?: unknown[] }>(model.services)) {
    service.volumes &&= service.volumes.map((mount) => longMount(mount as string, dirname(file)));
  }
  for (const [key, volume] of Object.entries<{ name?: string }>(model.volumes ?? {})) {
    volume.name ??= `${project}_${key}`;
  }
  return { ...model, name: project };
}

export function configText(model: object) {
  return JSON.stringify(mapText(model, (text) => text.replaceAll("$", () => "$$")));
}
