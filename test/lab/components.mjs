// The real programs that the tests and the demo run, where each comes from, and how it is found.
// The .mjs files of this folder need nothing but Node: they run before `npm ci` and without a build.
import { spawnSync } from "node:child_process";
import { closeSync, existsSync, mkdirSync, openSync, readdirSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";

export const cacheDir = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "tugd-lab");

const composePluginDirs = [
  join(homedir(), ".docker/cli-plugins"),
  ...["/usr/local/lib", "/usr/local/libexec", "/usr/lib", "/usr/libexec"].map((dir) => `${dir}/docker/cli-plugins`),
];
const postgresDirs = () => listDir("/usr/lib/postgresql").map((version) => `/usr/lib/postgresql/${version}/bin`);

export const programs = {
  dockerd: { apt: "docker.io" },
  docker: { apt: "docker.io", aptIfKnown: "docker-cli" },
  "dockerd-20.10": engineFrom("bookworm", /version 20\.10\./),
  "dockerd-26": engineFrom("trixie", /version 26\./),
  // Debian's unstable suite moves, so a later engine stands in for it. conda-forge's Buildx does not know its version.
  "dockerd-28": engineFrom("sid", undefined, ["docker-buildx"]),
  crun: { apt: "crun" },
  ip: { apt: "iproute2" },
  iptables: { apt: "iptables" },
  nft: { apt: "nftables" },
  nsenter: { apt: "util-linux" },
  mount: { apt: "mount" },
  // A dynamically linked busybox would not start in an image that holds nothing else.
  // The static one is only unpacked, because installing it would remove the machine's own.
  busybox: {
    unpack: "busybox-static",
    dirs: () => ["bin", "usr/bin"].map((dir) => join(prefixOf("busybox"), dir)),
    accepts: (path) => spawnSync("ldd", [path]).status !== 0,
  },
  "docker-registry": { apt: "docker-registry" },
  postgres: { apt: "postgresql", dirs: postgresDirs },
  pgbouncer: { apt: "pgbouncer" },
  // Without the browser's own windows, which cost more than the pages under test.
  "chromium-headless-shell": { apt: "chromium-headless-shell" },
  // A package's runtime is one file, as the Node project's builds are. Debian's and conda-forge's are not.
  "whole-node": {
    file: "node",
    dirs: () => [dirname(process.execPath)],
    accepts: (path) => !/libnode/.test(spawnSync("ldd", [path]).stdout ?? ""),
  },
  pebble: { apt: "pebble" },
  lintian: { apt: "lintian" },
  mmdebstrap: { apt: "mmdebstrap" },
  "dpkg-deb": { apt: "dpkg" },
  git: { apt: "git" },
  ssh: { apt: "openssh-client" },
  // Not Debian's, which would give the machine a server, a user and host keys.
  sshd: { conda: "openssh" },
  rsync: { apt: "rsync" },
  curl: { apt: "curl" },
  "compose-2.26": { conda: "docker-compose=2.26.1", ...compose(/^v?2\.26\./) },
  "compose-newest": { conda: "docker-compose", ...compose(/^(dev|v?(2\.(2[6-9]|[3-9]\d)|[3-9]|\d\d)\.)/) },
  vault: { conda: "vault" },
  traefik: { conda: "traefik" },
  "traefik-2": { conda: "traefik=2.11", file: "traefik", prefixOnly: true },
  nginx: { conda: "nginx" },
  caddy: { conda: "caddy" },
  // Debian 12's is too old.
  restic: {
    conda: "restic>=0.17",
    accepts: (path) => /^restic (0\.(1[7-9]|[2-9]\d)|[1-9])/.test(spawnSync(path, ["version"]).stdout ?? ""),
  },
  "node-26": {
    conda: "nodejs=26",
    file: "node",
    accepts: (path) => /^v(2[6-9]|[3-9]\d)\./.test(spawnSync(path, ["--version"]).stdout ?? ""),
  },
  weed: { conda: "seaweedfs" },
  nomad: { conda: "nomad" },
  terraform: { conda: "terraform" },
  tofu: { conda: "opentofu" },
  // conda-forge's prometheus comes without it.
  promtool: { apt: "prometheus", aptIfKnown: "promtool" },
  "docker-provider": { conda: "terraform-provider-docker", file: "plugins", prefixOnly: true },
};

/** What a test can ask for, and the programs behind it. */
export const components = {
  engine: ["dockerd", "docker", "ip", "iptables", "nsenter", "mount", "busybox"],
  "engine-20.10": ["dockerd-20.10"],
  "engine-26": ["dockerd-26"],
  "engine-28": ["dockerd-28"],
  // No test asks for it: an engine without it is only slower.
  crun: ["crun"],
  // Nor for this: the simulation is only slower on an older Node.
  simulation: ["node-26"],
  image: ["docker", "busybox"],
  compose: ["compose-2.26", "compose-newest"],
  "compose-newest": ["compose-newest"],
  network: ["ip", "nft", "nsenter", "mount", "busybox"],
  "small-disk": ["mount", "nsenter"],
  registry: ["docker-registry"],
  vault: ["vault"],
  postgres: ["postgres"],
  pgbouncer: ["postgres", "pgbouncer"],
  traefik: ["traefik"],
  proxies: ["nginx", "caddy", "traefik", "traefik-2"],
  terraform: ["terraform"],
  opentofu: ["tofu"],
  "docker-provider": ["docker-provider"],
  promtool: ["promtool"],
  chromium: ["chromium-headless-shell", "nginx"],
  lintian: ["lintian", "dpkg-deb"],
  mmdebstrap: ["mmdebstrap"],
  package: ["whole-node"],
  pebble: ["pebble"],
  restic: ["restic"],
  s3: ["weed"],
  nomad: ["nomad"],
  git: ["git"],
  ssh: ["git", "ssh", "sshd", "mount"],
  // For the machine's own engine. An engine from the cache has the rsync of its own Debian.
  rsync: ["rsync"],
  curl: ["curl"],
};
const needRoot = ["engine", "network", "small-disk", "mmdebstrap", "ssh"];

function compose(version) {
  return {
    file: "docker-compose",
    dirs: () => composePluginDirs,
    // For a machine without micromamba. Debian 13's will do, and Debian 12's will not.
    orApt: { name: "docker-compose", version },
    accepts: (path) => version.test(spawnSync(path, ["version", "--short"], { encoding: "utf8" }).stdout ?? ""),
  };
}

/** An engine in a Debian of its own, unless the machine's has that version. */
function engineFrom(suite, version, more = []) {
  return {
    file: "dockerd",
    debian: { suite, more },
    prefixOnly: !version,
    accepts: (path) => version.test(spawnSync(path, ["--version"], { encoding: "utf8" }).stdout ?? ""),
  };
}

function listDir(dir) {
  return existsSync(dir) ? readdirSync(dir).sort().reverse() : [];
}

// micromamba fills in its history last, so a cut-off installation is not taken for a whole one.
function isInstalled(prefix) {
  return statSync(join(prefix, "conda-meta/history"), { throwIfNoEntry: false })?.size > 0;
}

export const isRoot = () => process.getuid() === 0;
export const prefixOf = (name) => join(cacheDir, name);
export const searchPath = () => [...(process.env.PATH ?? "").split(":").filter(Boolean), "/usr/sbin", "/sbin"];

/** The path of a program, from the lab's cache or else from the machine; undefined if it is in neither. */
export function findProgram(name) {
  const { file = name, conda, debian, dirs = () => [], accepts = () => true, prefixOnly } = programs[name] ?? {};
  const prefix = prefixOf(name);
  if (conda && isInstalled(prefix)) {
    const cached = ["bin", "libexec/docker/cli-plugins", "."].map((dir) => join(prefix, dir, file)).find(existsSync);
    if (cached) return cached;
  }
  const inDebian = debian && ["usr/sbin", "usr/bin"].map((dir) => join(prefix, dir, file)).find(existsSync);
  if (inDebian) return inDebian;
  if (prefixOnly) return undefined;
  return [...dirs(), ...searchPath()].map((dir) => join(dir, file)).find((path) => existsSync(path) && accepts(path));
}

/** Looking may start a program, to ask for its version. */
const found = {};

export function program(name) {
  found[name] ??= findProgram(name);
  const path = found[name];
  if (!path) throw new Error(`The lab needs ${name}. Run \`npm run setup\` to install it.`);
  return path;
}

export const siblingOf = (name, file) => join(dirname(program(name)), file);

export function programsOf(names) {
  const unknown = names.filter((name) => !components[name]);
  if (unknown.length > 0) throw new Error(`No such component: ${unknown}. There are: ${Object.keys(components)}.`);
  return [...new Set(names.flatMap((name) => components[name]))];
}

/** What keeps these components from running here. */
export function lacking(names) {
  const root = !isRoot() && names.some((name) => needRoot.includes(name)) ? ["root"] : [];
  return [...root, ...programsOf(names).filter((name) => !findProgram(name))];
}

/** Waits for a lock on a part of the cache, which several checkouts share. The result releases it. */
export function lockCache(part) {
  mkdirSync(cacheDir, { recursive: true });
  const descriptor = openSync(join(cacheDir, `${part}.lock`), "w");
  const { status } = spawnSync("flock", ["--wait", "1800", "3"], { stdio: ["ignore", "ignore", 2, descriptor] });
  if (status !== 0) throw new Error(`Could not lock ${cacheDir}: another run has held it for 30 minutes.`);
  return () => closeSync(descriptor);
}
