import { existsSync, readdirSync, readFileSync, readlinkSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, TestRunner } from "vitest";
import { composeVersions, type Files, type Host, image, oneOf, onHost, tempDir, writeFiles } from "../../lab/index.ts";

/** A service that stays up and stops at once. It has no network, which would take most of a test's time. */
export function service(extra = {}) {
  return { image, init: true, network_mode: "none", command: ["sleep", "3600"], ...extra };
}

export function shell(script: string, extra = {}) {
  return service({ command: ["sh", "-c", script.replaceAll("$", () => "$$")], ...extra });
}

/** Each check costs the engine a process. So they are a second apart. */
export function healthcheck(test: string, extra = {}) {
  return { test: ["CMD-SHELL", test], interval: "1s", timeout: "60s", retries: 2, ...extra };
}

export interface Project {
  services: Record<string, object>;
  /** Other top-level sections of the Compose file. */
  top?: object;
  manifest?: object;
  files?: Files;
  secrets?: Record<string, unknown>;
}

const SERVICE_LABEL = "com.docker.compose.service";
let count = 0;

/** Nothing else is worth removing: what only sleeps costs nothing, and goes with its host. */
async function endHealthChecks(host: Host, stack: string) {
  // The test may have stopped its engine.
  const containers = await host.containersOf(stack).catch(() => []);
  const checked = containers.filter(({ Status }) => Status.includes("health")).map(({ Id }) => Id);
  if (checked.length > 0) await host.docker(["kill", ...checked]).catch(() => undefined);
}

/** For `newStack`, where only a log makes a service one with data. Each deploy with a job would copy that first. */
export const noSnapshots = { settings: { snapshots: "off" } };

/** One stack with a state folder of its own, so that tests can share an engine. Its health checks end with the test. */
export function newStack(host: Host, { config = undefined as object | undefined, stateDir = "", settings = {} } = {}) {
  const name = `stack${++count}`;
  const home = tempDir();
  const dir = join(home, name);
  const env = { TUGD_STATE_DIR: stateDir || join(home, "state"), TUGD_CONFIG: join(home, "agent.yaml") };
  const root = join(env.TUGD_STATE_DIR, "stacks", name);
  const secretsFile = join(home, "secrets.json");

  const stack = {
    name,
    dir,
    env,
    root,
    configure: (settings: object) => writeFiles(home, { "agent.yaml": JSON.stringify(settings) }),
    tugd: (args: string[], extraEnv = {}) => host.tugd([...args, "--json"], { env: { ...env, ...extraEnv } }),
    tick: (...args: string[]) => stack.tugd(["tick", ...args]),
    /** Writes the folder, and gives the arguments that apply it. */
    write({ services, top, manifest, files, secrets }: Project) {
      const entries = Object.keys(secrets ?? {}).map((key) => [key, { path: "app", key }]);
      rmSync(dir, { recursive: true, force: true });
      writeFiles(dir, {
        "compose.yaml": JSON.stringify({ services, ...top }),
        "tugd.yaml": JSON.stringify({ settle_s: 0, secrets: Object.fromEntries(entries), ...settings, ...manifest }),
        ...files,
      });
      writeFiles(home, { "secrets.json": JSON.stringify(secrets ?? {}) });
      return ["apply", dir, "--secrets-file", secretsFile];
    },
    apply: (project: Project, ...args: string[]) => stack.tugd([...stack.write(project), ...args]),
    async applied(project: Project, ...args: string[]) {
      const result = await stack.apply(project, ...args);
      expect(result.exitCode, result.output).toBe(0);
      return result.json();
    },
    async refused(code: string, project: Project, ...args: string[]) {
      const result = await stack.apply(project, ...args);
      expect(result.json().code, result.output).toBe(code);
      expect(result.exitCode).not.toBe(0);
      return { ...result.json(), exitCode: result.exitCode, stderr: result.stderr };
    },
    container: (serviceName: string, replica = 1) => `${name}-${serviceName}-${replica}`,
    exec: (serviceName: string, script: string) => host.sh(stack.container(serviceName), script),
    /** The running containers' ids, by service. */
    async ids(all = false) {
      const containers = await host.containersOf(name, all);
      return Object.fromEntries(containers.map(({ Id, Labels }) => [Labels[SERVICE_LABEL] ?? "", Id.slice(0, 12)]));
    },
    inspect: (serviceName: string) => host.inspect(stack.container(serviceName)),
    status: async () => (await stack.tugd(["status"])).json().stacks.find((entry) => entry.name === name),
    current: () => readlinkSync(join(root, "current")),
    read: (path: string) => readFileSync(join(root, path), "utf8"),
    list: (path = "") => (existsSync(join(root, path)) ? readdirSync(join(root, path)) : []),
  };
  if (config) stack.configure(config);
  // Vitest cannot tell which of several concurrent tests is asking.
  const test = TestRunner.getCurrentTest();
  if (test && !test.concurrent) onTestFinished(() => endHealthChecks(host, name));
  return stack;
}

/** The services whose containers were replaced, made or removed. */
export function changed(before: Record<string, string>, after: Record<string, string>) {
  return [...new Set([...Object.keys(before), ...Object.keys(after)])]
    .filter((name) => before[name] !== after[name])
    .sort();
}

/** Runs a suite once with each Compose: the newest on the default host, and the oldest on the oldest engine. */
export function onEachCompose(
  name: string,
  suite: (host: () => Host) => void,
  { versions = composeVersions, ...options } = {},
) {
  for (const compose of versions)
    onHost(name, suite, { compose, engine: compose === "newest" ? "28" : "20.10", ...options });
}

/** Like `onEachCompose`, but leaves the other versions to the soak. */
export function onOneOfCompose(usual: string, name: string, suite: (host: () => Host) => void) {
  onEachCompose(name, suite, { versions: oneOf(composeVersions, usual) });
}
