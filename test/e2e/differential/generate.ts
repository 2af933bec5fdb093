// Makes a Git work tree with a Compose project from a seed, out of the things that real projects do.
import { chmodSync, lchownSync, mkdirSync, symlinkSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { stringify } from "yaml";
import { image, writeFiles } from "../../lab/index.ts";
import { Random } from "../../sim/kernel/random.ts";

const USERS = [
  { user: undefined, ids: [0, 0] },
  { user: "1001:1002", ids: [1001, 1002] },
  { user: "nobody", ids: [65534, 65534] },
];
/** As they are typed in an env file. */
const VALUES = [
  "plain",
  "two words",
  '"a \\"quote\\""',
  "'lit$eral'",
  "a=b # comment",
  '"é\\nnext"',
  "",
  "${BASE}/sub",
];
const PASSWORDS = ["hunter2hunter2", "'p@ss$word#1'", '"with space 9"', "c2VjcmV0+/=="];

class Project {
  readonly random: Random;
  /** The stack's folder, in the work tree. */
  readonly folder: string;
  readonly services = {};
  readonly top = {};
  readonly env = ["BASE=/srv"];
  readonly traits: string[] = [];
  readonly main: string;
  readonly #entries: { path: string; content?: string; link?: string; mode?: number; ids?: number[] }[] = [];
  readonly #ignored: Record<string, string[]> = {};

  constructor(seed: number) {
    this.random = new Random(seed);
    this.folder = this.random.pick(["shop", "deploy/shop"]);
    this.main = this.random.pick(["compose.yaml", "docker-compose.yml"]);
    for (const name of ["web", "db"]) this.addService(name);
  }

  addService(name: string, more = {}) {
    const { user } = this.random.pick(USERS);
    const basics = { image, init: true, network_mode: "none", command: ["sleep", "3600"], user };
    this.services[name] = { ...basics, environment: {}, env_file: [], volumes: [], ...more };
  }

  idsOf(service) {
    return USERS.find(({ user }) => user === service.user)?.ids;
  }

  /** `path` starts at the stack's folder, and ends in a slash for a folder. */
  put(path: string, content: string, facts = {}) {
    this.#entries.push({ path: join(this.folder, path), content, ...facts });
  }

  /** By one of the places where Git takes rules from. */
  ignore(path: string) {
    const rules = this.random.pick([`${this.folder}/.gitignore`, ".gitignore", ".git/info/exclude"]);
    const from = rules.startsWith(".git/") ? "." : dirname(rules);
    this.#ignored[rules] = [...(this.#ignored[rules] ?? []), `/${relative(from, join(this.folder, path))}`];
  }

  maybeIgnore(path: string) {
    if (this.random.chance(0.5)) this.ignore(path);
  }

  /** Gives the stack's folder. */
  write(root: string) {
    const files = {
      [join(this.folder, this.main)]: stringify({ services: this.services, ...this.top }),
      [join(this.folder, ".env")]: `${this.env.join("\n")}\n`,
      ".git/HEAD": "ref: refs/heads/main\n",
      ".git/objects/": "",
      ".git/refs/": "",
    };
    for (const [rules, lines] of Object.entries(this.#ignored)) files[rules] = `${lines.join("\n")}\n`;
    writeFiles(root, files);
    for (const { path, content, link, mode, ids } of this.#entries) {
      const place = join(root, path);
      mkdirSync(dirname(place), { recursive: true });
      if (link) symlinkSync(link, place);
      else writeFiles(root, { [path]: content });
      if (mode) chmodSync(place, mode);
      if (ids) lchownSync(place, ids[0], ids[1]);
    }
    return join(root, this.folder);
  }
}

/** Each adds one habit to a project, for the service that it is given. */
export const TRAITS: Record<string, (project: Project, service, name: string) => void> = {
  "variables from .env"({ random, env }, service) {
    for (const name of ["ONE", "TWO", "THREE"]) {
      env.push(`${name}=${random.pick(VALUES)}`);
      service.environment[name] = random.pick([`\${${name}}`, `\${${name}:-default}`, `<\${${name}}> $$HOME`]);
    }
  },
  "a password in .env"({ random, env }, service) {
    const name = random.pick(["DBPASS", "DB_PASSWORD", "SECRET_KEY"]);
    env.push(`${name}=${random.pick(PASSWORDS)}`);
    service.environment.DATABASE_URL = `postgres://app:\${${name}}@db/app`;
  },
  ".env as an env_file"(_, service) {
    service.env_file.push(".env");
  },
  "an ignored .env"(project) {
    project.ignore(".env");
  },
  "an env_file of its own"(project, service) {
    const { random } = project;
    project.put("env/app.env", `MODE=${random.pick(VALUES)}\nAPI_TOKEN=${random.pick(PASSWORDS)}\n`);
    project.maybeIgnore("env/app.env");
    service.env_file.push(random.pick(["env/app.env", { path: "./env/app.env", required: false }]));
    service.env_file.push({ path: "env/absent.env", required: false });
  },
  "a raw env_file"(project, service) {
    project.put("raw.env", 'QUOTED="kept"\nRAW_PASSWORD=ab$cd\\ef12\n');
    service.env_file.push({ path: "raw.env", format: "raw" });
  },
  "a project name in .env"({ env, top }, service) {
    env.push("COMPOSE_PROJECT_NAME=named");
    top.volumes = { state: null };
    service.volumes.push("state:/state");
  },
  "profiles in .env"(project) {
    project.env.push(`COMPOSE_PROFILES=${project.random.pick(["backup", "backup,unused"])}`);
    project.addService("backup", { profiles: ["backup"] });
    project.addService("debug", { profiles: ["debug"], volumes: ["./debug.sql:/debug.sql:ro"] });
    project.put("debug.sql", "select 1;\n");
    project.ignore("debug.sql");
  },
  "a second Compose file"(project, _, name) {
    const isListed = project.random.chance(0.5);
    const file = isListed ? "prod.yml" : project.main.replace(/\.(ya?ml)$/, ".override.$1");
    if (isListed) project.env.push(`COMPOSE_FILE=${project.main}:${file}`);
    project.put(file, stringify({ services: { [name]: { environment: { STAGE: "production" } } } }));
    project.maybeIgnore(file);
  },
  "a port from a COMPOSE_ variable"({ env }, service) {
    env.push("COMPOSE_PORT_HTTP=127.0.0.1:8081");
    Object.assign(service, { network_mode: undefined, ports: ["${COMPOSE_PORT_HTTP:-9000}:9000"] });
  },
  "a DOCKER_ variable for the container"({ env }, service) {
    env.push("DOCKER_HOST=unix:///nowhere/proxy.sock");
    service.environment.DOCKER_HOST = "${DOCKER_HOST}";
  },
  "a read-only folder"(project, service) {
    project.put("conf/base.conf", "base\n");
    project.put("conf/start.sh", "exit 0\n", { mode: 0o755 });
    project.put("conf/empty/", "");
    project.put("conf/current.conf", "", { link: "base.conf" });
    project.put("conf/local.conf", "auth=on\n");
    project.maybeIgnore("conf/local.conf");
    service.volumes.push(project.random.pick(["./conf:/conf:ro", "${CONF_DIR:-./conf}:/conf:ro"]));
  },
  "a private key"(project, service) {
    project.put("tls.key", "key\n", { mode: project.random.pick([0o600, 0o400]), ids: project.idsOf(service) });
    project.maybeIgnore("tls.key");
    service.volumes.push("./tls.key:/tls.key:ro");
  },
  "a private file that is written"(project, service) {
    project.put("acme.json", "", { mode: 0o600, ids: project.idsOf(service) });
    project.maybeIgnore("acme.json");
    service.volumes.push("./acme.json:/acme.json");
  },
  "an empty data folder"(project, service) {
    project.put("data/", "", { ids: project.idsOf(service) });
    project.maybeIgnore("data");
    service.volumes.push("./data:/data");
  },
  "configuration that is mounted writable"(project, service) {
    project.put("site.ini", "[site]\n", { ids: project.idsOf(service) });
    service.volumes.push("./site.ini:/site.ini");
  },
  "a secret and a config from files"(project, service) {
    project.put("secrets/token.txt", "token\n");
    project.maybeIgnore("secrets");
    project.put("app.toml", "a = 1\n");
    Object.assign(project.top, {
      secrets: { token: { file: "secrets/token.txt" } },
      configs: { app: { file: "app.toml" } },
    });
    Object.assign(service, { secrets: ["token"], configs: [{ source: "app", target: "/app.toml" }] });
  },
  "a service that extends ../common"(project, service) {
    const base = { environment: { FROM_COMMON: "yes" }, env_file: ["base.env"], volumes: ["./motd:/motd:ro"] };
    project.put("../common/base.yml", stringify({ services: { base } }));
    project.put("../common/base.env", "LEVEL=info\n");
    project.put("../common/motd", "hello\n");
    service.extends = { file: "../common/base.yml", service: "base" };
  },
  "a link to ../media"(project, service) {
    project.put("../media/logo.svg", "<svg/>\n");
    project.put("assets", "", { link: "../media" });
    service.volumes.push("./assets:/assets:ro");
  },
  "an included project"(project) {
    const cache = {
      image,
      init: true,
      network_mode: "none",
      command: "sleep 3600",
      volumes: ["./cache.conf:/cache.conf:ro"],
    };
    project.put(
      "cache/compose.yaml",
      stringify({ services: { cache: { ...cache, environment: { SIZE: "${SIZE}" } } } }),
    );
    project.put("cache/.env", "SIZE=64m\n");
    project.put("cache/cache.conf", "lru\n");
    project.maybeIgnore("cache/.env");
    project.top.include = ["cache/compose.yaml"];
  },
  "a build from the parent folder"(project, service) {
    project.put("../src/main.js", "main\n");
    project.put("../src/notes.md", "notes\n");
    project.put("../dist/bundle.js", "bundle\n");
    project.maybeIgnore("../dist");
    project.put("../.dockerignore", "*\n!src/*.js\n!dist\n");
    project.put("../Dockerfile", `FROM ${image}\nCOPY src dist /built/\n`);
    Object.assign(service, { image: undefined, build: ".." });
  },
};

export function generate(seed: number) {
  const project = new Project(seed);
  for (const [trait, add] of Object.entries(TRAITS)) {
    if (!project.random.chance(0.5)) continue;
    const name = project.random.pick(["web", "db"]);
    add(project, project.services[name], name);
    project.traits.push(trait);
  }
  return project;
}
