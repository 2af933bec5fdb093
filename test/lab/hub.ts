import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type Env, isolatedEnv, type RunOptions, tugdArgv } from "./cli.ts";
import { tempDir } from "./files.ts";
import type { Host } from "./host.ts";
import type { Machine } from "./network.ts";
import { freePort, start, succeeded, untilReady } from "./process.mjs";
import { runWarm, warmProcesses } from "./warm.ts";

export type Hub = Awaited<ReturnType<typeof startHub>>;
export interface HubOptions {
  /** More arguments for `tugd hub serve`. */
  args?: string[];
  env?: Env;
  dataDir?: string;
  port?: number;
  /** Runs it on a member of a lab network, where it speaks TLS with a certificate of its own. */
  on?: Machine;
  /** The command that serves, in place of the built one. */
  server?: string[];
}

/** The built `tugd hub serve`, on loopback unless it is `on` a machine. */
export async function startHub({
  args = [],
  env: extraEnv,
  dataDir = join(tempDir(), "hub"),
  on,
  ...given
}: HubOptions = {}) {
  const port = given.port ?? (await freePort());
  const listen = `${on?.address ?? "127.0.0.1"}:${port}`;
  const isPlain = !on || args.includes("--insecure-http");
  const url = `${isPlain ? "http" : "https"}://${listen}`;
  const command = (line: string[]) => (on ? on.inside(tugdArgv(line)) : tugdArgv(line));
  const runTugd = on ? warmProcesses(on.inside).run : runWarm;
  const base = { ...isolatedEnv(tempDir()), ...extraEnv };
  const boot = () => {
    const argv = [
      ...(given.server ?? tugdArgv([])),
      "hub",
      "serve",
      "--data-dir",
      dataDir,
      "--listen",
      listen,
      ...args,
    ];
    const server = start(on ? on.inside(argv) : argv, { env: base });
    return untilReady(server, "The hub", () => server.output.includes("Listening on"));
  };
  let server = await boot();
  let earlierOutput = "";
  const token = readFileSync(join(dataDir, "admin.token"), "utf8").trim();
  const transport = isPlain ? { TUGD_INSECURE_HTTP: on && "1" } : { TUGD_HUB_CA: join(dataDir, "ca.pem") };
  const env = { TUGD_HUB: url, TUGD_TOKEN: token, ...transport };
  const asOperator = (options: RunOptions = {}) => ({ ...options, env: { ...base, ...env, ...options.env } });

  const hub = {
    url,
    port,
    dataDir,
    token,
    /** What an operator's shell would have. */
    env,
    /** Everything that it has logged, across restarts. */
    log: () => earlierOutput + server.output,
    pid: () => server.pid,
    /** Runs an operator's command. A non-zero exit is a result, not an error. */
    tugd: (line: string[], options?: RunOptions) => runTugd(line, asOperator(options)),
    spawnTugd: (line: string[], options?: RunOptions) => start(command(line), asOperator(options)),
    /** Runs an operator's command that has to succeed, and gives its `--json` value. */
    ok: async (line: string[], options?: RunOptions) =>
      succeeded(await hub.tugd([...line, "--json"], options), `tugd ${line.join(" ")}`).json(),
    /** Adds a node to an environment that exists, and enrols the host as that node. Gives the join string. */
    async enrol(host: Pick<Host, "tugd">, nodeId: string, envId = "default", addArgs: string[] = []): Promise<string> {
      const added = await hub.ok(["node", "add", nodeId, "--env", envId, ...addArgs]);
      succeeded(await host.tugd(["enroll"], { input: added.join }), "tugd enroll");
      return added.join;
    },
    stop: (signal = "SIGTERM") => server.stop(signal),
    kill: () => server.stop("SIGKILL"),
    /** Stops it if it runs, and starts it again on the same address and data. */
    async restart(signal = "SIGTERM") {
      earlierOutput += (await server.stop(signal)).output;
      server = await boot();
    },
  };
  return hub;
}
