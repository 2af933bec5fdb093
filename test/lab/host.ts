import { isolatedEnv, type RunOptions, tugdArgv } from "./cli.ts";
import { program } from "./components.mjs";
import { linkBuildx, linkCompose, standalonePath } from "./compose.mjs";
import { busyboxLayer, goEnv, image, startEngine } from "./engine.mjs";
import { must, run, start } from "./process.mjs";
import { engineAt } from "./socket.ts";
import { runWarm, warmProcesses } from "./warm.ts";

export type Host = Awaited<ReturnType<typeof startHost>>;

/**
 * A test host: its own network, its own Docker engine with the image `lab/busybox:1`, and one Compose.
 * By default that is Engine 28 with the containerd store, and the newest Compose with Buildx. See `startEngine`.
 * With `standalone`, `host.tugd` finds `docker-compose` and no `docker`, and runs in a warm process.
 */
export async function startHost({
  compose = "newest",
  buildx = compose === "newest",
  standalone = false,
  ...engineOptions
} = {}) {
  const { namespace, ...engine } = await startEngine(engineOptions);
  const env = { ...isolatedEnv(engine.dir), ...linkCompose(engine.dir, compose) };
  if (buildx) linkBuildx(engine.dir);
  const socket = engineAt(engine.socketPath);
  await socket.importImage(image, await busyboxLayer());
  const children: ReturnType<typeof start>[] = [];
  const withEnv = (options: RunOptions = {}, more = {}) => ({ ...options, env: { ...env, ...more, ...options.env } });
  const path = standalone ? { PATH: standalonePath(engine.dir, compose) } : {};
  // Until a host joins a network, tugd runs beside the test, where it reaches the test's servers on loopback.
  const tugdCommand = (args: string[]) => (host.address ? namespace.inside(tugdArgv(args)) : tugdArgv(args));
  const warmInside = warmProcesses(namespace.inside);
  const own = (child: ReturnType<typeof start>) => {
    children.push(child);
    return child;
  };

  const host = {
    ...engine,
    ...socket,
    compose,
    namespace,
    env,
    /** Has a tugd that is spawned on a `standalone` host find the same Compose as `host.tugd`. */
    standaloneEnv: path,
    stateDir: env.TUGD_STATE_DIR,
    configPath: env.TUGD_CONFIG,
    /** Set by `network.join`. */
    address: undefined as string | undefined,
    get: namespace.get,
    /** Gives the trimmed stdout, and throws if the command fails. */
    docker: (args: string[], options?: RunOptions) => must([program("docker"), ...args], withEnv(options, goEnv())),
    exec: (argv: string[], options?: RunOptions) => namespace.exec(argv, withEnv(options)),
    spawn: (argv: string[], options?: RunOptions) => own(namespace.spawn(argv, withEnv(options))),
    tugd: (args: string[], options?: RunOptions) =>
      standalone
        ? (host.address ? warmInside.run : runWarm)(args, withEnv(options, path))
        : run(tugdCommand(args), withEnv(options)),
    spawnTugd: (args: string[], options?: RunOptions) => own(start(tugdCommand(args), withEnv(options))),
    /** The sorted ids of a stack's running containers. */
    async containerIds(stack: string): Promise<string[]> {
      return (await socket.containersOf(stack)).map(({ Id }) => Id).sort();
    },
    async stop() {
      await Promise.all(children.map((child) => child.stop("SIGKILL")));
      await warmInside.stop();
      await engine.stop();
    },
  };
  return host;
}
