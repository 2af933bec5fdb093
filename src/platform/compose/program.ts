import { accessSync, constants, readFileSync, statSync } from "node:fs";
import { basename, delimiter, join, resolve } from "node:path";
import { attempt } from "../../core/attempt.ts";
import { hashJson } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { homeFolder } from "../home.ts";
import { type ProcessResult, runProcess } from "../run-process.ts";
import { type Compose, requireFinished } from "./compose.ts";

const MINIMUM = "2.26";
const VERSION_TEXT = /\d+\.\d+\S*/;
const VERSION_TIMEOUT_MS = 30_000;
/** A wrapper script stays the same when what it runs is upgraded. */
const VERSION_KEPT_MS = 600_000;
/** Where `docker` looks for its plugins, after the user's own folder. */
const PLUGIN_FOLDERS = ["/usr/local/lib", "/usr/local/libexec", "/usr/lib", "/usr/libexec"].map((at) => `${at}/docker`);

/** What Compose and credential helpers need to reach an engine or a registry. Never `COMPOSE_*`. */
export const ENGINE_VARIABLES =
  /^(PATH|HOME|USER|TMPDIR|XDG_\w+|DBUS_SESSION_BUS_ADDRESS|GNUPGHOME|PASSWORD_STORE_DIR|SSL_CERT_(FILE|DIR)|DOCKER_(HOST|CERT_PATH|TLS_VERIFY|API_VERSION|BUILDKIT)|AWS_\w+|AZURE_\w+|GOOGLE_APPLICATION_CREDENTIALS|CLOUDSDK_CONFIG|(HTTPS?|NO)_PROXY|(https?|no)_proxy)$/;

interface Program {
  argv(dockerConfig: string): string[];
  readonly version: string;
  /** The same without `docker`, if that has been looked for. */
  readonly alone?: Program;
}

interface Known {
  readonly stamp: string;
  readonly atMs: number;
  readonly usual: Promise<Program>;
  alone?: Promise<Program>;
}

/** Finds Compose when it is needed: the configured command if there is one, else `docker compose`, else `docker-compose`. */
export function composeProgram(configured?: string | readonly string[], env: NodeJS.ProcessEnv = process.env): Compose {
  const dockerConfig = resolve(env.DOCKER_CONFIG || join(homeFolder() ?? "/", ".docker"));
  const engineEnv = Object.fromEntries(Object.entries(env).filter(([name]) => ENGINE_VARIABLES.test(name)));
  const words = typeof configured === "string" ? configured.trim().split(/\s+/) : configured;
  const path = env.PATH ?? "";
  const stamp = (): string => stampOf([...(words ?? []), "docker", "docker-compose"], path, dockerConfig);
  let known: Known | undefined;
  const look = (): Known => {
    const now = stamp();
    if (known?.stamp === now && Math.abs(Date.now() - known.atMs) < VERSION_KEPT_MS) return known;
    const usual = findProgram(candidates(words, path), dockerConfig, words).catch((error: unknown) => {
      // A failure is not cached, since the search may only have timed out.
      known = undefined;
      throw error;
    });
    known = { stamp: now, atMs: Date.now(), usual };
    return known;
  };
  const program = (): Promise<Program> => look().usual;
  const alone = (): Promise<Program> => {
    const found = look();
    found.alone ??= words
      ? found.usual
      : found.usual.then((usual) => usual.alone ?? withoutDocker(usual, dockerConfig));
    return found.alone;
  };
  return {
    dockerConfig,
    stamp,
    version: async () => (await program()).version,
    buildxVersion: () => buildxVersion(dockerConfig),
    hostLogin: async (registry) =>
      (await import("../engine/registry-auth.ts")).hostLogin(
        dockerConfig,
        registry,
        engineEnv as Record<string, string>,
      ),
    async run({ project, args, reach, dockerConfig: config = dockerConfig, ...rest }) {
      // Only pulls and builds, which never hold the lock, may need the other plugins of `docker`.
      const { argv } = await (reach === "files" || rest.lock ? alone() : program());
      return runProcess({
        ...rest,
        argv: [...argv(config), "--ansi", "never", "--project-name", project, ...args],
        env: reach === "engine" ? { ...engineEnv, DOCKER_HOST: engineAddress(env), DOCKER_CONFIG: config } : {},
      });
    },
  };
}

/** Always given to Compose, so that a Docker context cannot send it to another engine than the one that tugd watches. */
export function engineAddress(env: NodeJS.ProcessEnv): string {
  return env.DOCKER_HOST || "unix:///var/run/docker.sock";
}

function candidates(configured: readonly string[] | undefined, path: string): Program["argv"][] {
  const commands = configured ? [configured] : [["docker", "compose"], ["docker-compose"]];
  return commands.flatMap(([name = "", ...args]) => {
    const program = onPath(name, path);
    if (!program) return [];
    const isDocker = basename(name) === "docker" && args[0] === "compose";
    return (config: string): string[] => [program, ...(isDocker ? ["--config", config] : []), ...args];
  });
}

/** Changes when any of these programs, or a Compose plugin, is installed, replaced or removed. */
function stampOf(programs: readonly string[], path: string, dockerConfig: string): string {
  const extra = attempt(() => JSON.parse(readFileSync(join(dockerConfig, "config.json"), "utf8")).cliPluginsExtraDirs);
  const files = [
    ...programs.map((program) => onPath(program, path)),
    findPlugin("docker-compose", dockerConfig),
    Array.isArray(extra) ? onPath("docker-compose", extra.join(delimiter)) : undefined,
  ];
  const marks = files.map((file) => {
    const found = file ? statSync(file, { throwIfNoEntry: false }) : undefined;
    return found?.isFile() ? [file, found.ino, found.size, found.mtimeMs] : null;
  });
  return hashJson([programs, marks]).slice(0, 16);
}

function onPath(program: string, path: string): string | undefined {
  if (program === "") return undefined;
  const places = program.includes("/") ? [resolve(program)] : path.split(delimiter).map((dir) => resolve(dir, program));
  return places.find((place) => {
    try {
      accessSync(place, constants.X_OK);
      return true;
    } catch {
      return false;
    }
  });
}

function findPlugin(name: string, dockerConfig: string): string | undefined {
  return onPath(name, [dockerConfig, ...PLUGIN_FOLDERS].map((folder) => join(folder, "cli-plugins")).join(delimiter));
}

async function buildxVersion(dockerConfig: string): Promise<string | undefined> {
  const plugin = findPlugin("docker-buildx", dockerConfig);
  if (!plugin) return undefined;
  const { stdout } = await runProcess({ argv: [plugin, "version"], env: {}, timeoutMs: VERSION_TIMEOUT_MS });
  return VERSION_TEXT.exec(stdout)?.[0];
}

/** By the numbers that `version` begins with. One that begins with none, such as "dev", is not older. */
export function isOlder(version: string, than: string): boolean {
  const own = version.split(".").map((part) => Number.parseInt(part, 10));
  const gaps = than.split(".").map((part, at) => (own[at] ?? 0) - Number(part));
  return (gaps.find((gap) => gap !== 0) ?? 0) < 0;
}

async function findProgram(
  commands: Program["argv"][],
  dockerConfig: string,
  configured: readonly string[] | undefined,
): Promise<Program> {
  let tooOld: string | undefined;
  const answers: ProcessResult[] = [];
  for (const argv of commands) {
    const request = { argv: [...argv(dockerConfig), "version", "--short"], env: {}, timeoutMs: VERSION_TIMEOUT_MS };
    const answer = await runProcess(request);
    answers.push(answer);
    const { ok, stdout } = answer;
    const match = ok ? VERSION_TEXT.exec(stdout) : null;
    if (ok && !match) {
      const build = { argv, version: stdout.trim() || "dev" };
      const alone = configured ? build : await withoutDocker(build, dockerConfig);
      if (await isRecentBuild(alone.argv(dockerConfig))) return { ...build, alone };
    }
    if (!match) continue;
    if (!isOlder(match[0], MINIMUM)) return { argv, version: match[0] };
    tooOld ??= match[0];
  }
  for (const answer of answers) requireFinished(answer, "told its version");
  if (configured) {
    const fault = tooOld
      ? `is Compose ${tooOld}, which is too old`
      : commands.length > 0
        ? "does not tell a version of Compose"
        : "was not found";
    throw new Failure("DOCKER_MISSING", `The \`compose_command\` ${JSON.stringify(configured.join(" "))} ${fault}.`, {
      remedy: `Name Compose ${MINIMUM} or later there, or remove the setting.`,
    });
  }
  throw new Failure("DOCKER_MISSING", tooOld ? `Compose ${tooOld} is too old.` : "Docker Compose was not found.", {
    remedy: `Install Compose ${MINIMUM} or later, or set \`compose_command\` in the config.`,
  });
}

/** `docker compose` starts its plugin twice, which takes longer than most of its work. The plugin can run alone. */
async function withoutDocker(usual: Program, dockerConfig: string): Promise<Program> {
  const plugin = usual.argv(dockerConfig).at(-1) === "compose" && findPlugin("docker-compose", dockerConfig);
  if (!plugin) return usual;
  const { stdout } = await runProcess({ argv: [plugin, "version", "--short"], env: {}, timeoutMs: VERSION_TIMEOUT_MS });
  return stdout.trim().replace(/^v/, "") === usual.version ? { ...usual, argv: () => [plugin] } : usual;
}

/** Some packagers' builds call their version "dev". `config --variables` came with 2.26. */
async function isRecentBuild(compose: readonly string[]): Promise<boolean> {
  const help = await runProcess({ argv: [...compose, "config", "--help"], env: {}, timeoutMs: VERSION_TIMEOUT_MS });
  return help.stdout.includes("--variables");
}
