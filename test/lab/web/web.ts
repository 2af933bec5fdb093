// Real web servers and proxies as Compose services, and clients that keep them busy.
// No registry is needed: the machine's own programs are mounted into the lab's image, with the libraries that they load.
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { lockCache, prefixOf, program } from "../components.mjs";
import { image } from "../engine.mjs";
import type { Host } from "../host.ts";
import { run as runProgram, type start, untilReady } from "../process.mjs";

const here = fileURLToPath(new URL(".", import.meta.url)).replace(/\/$/, "");
const programsDir = prefixOf(`web-${process.version}`);
const mounts = () => [`${programs()}:/programs:ro`, `${here}:/lab:ro`];
const run = (name: string, folder = "/programs") => [
  "/programs/ld.so",
  "--library-path",
  "/programs",
  `${folder}/${name}`,
];

/** conda-forge's `bin/nginx` is a script around it. */
export function nginxBinary() {
  const inPrefix = join(prefixOf("nginx"), "sbin/nginx");
  return existsSync(inPrefix) ? inPrefix : program("nginx");
}

function programs() {
  if (existsSync(programsDir)) return programsDir;
  const unlock = lockCache("web");
  const partial = `${programsDir}.partial`;
  if (!existsSync(programsDir)) {
    rmSync(partial, { recursive: true, force: true });
    mkdirSync(partial);
    const linked = { node: process.execPath, nginx: nginxBinary() };
    for (const [name, path] of Object.entries(linked)) {
      copyFileSync(path, join(partial, name));
      for (const [library] of execFileSync("ldd", [path], { encoding: "utf8" }).matchAll(/\/\S+(?= \(0x)/g))
        copyFileSync(library, join(partial, /\/ld-/.test(library) ? "ld.so" : basename(library)));
    }
    renameSync(partial, programsDir);
  }
  unlock();
  return programsDir;
}

/** See app.cjs. */
export function webApp(version: string, { environment = {}, ...more } = {}) {
  const command = [...run("node"), "/lab/app.cjs"];
  return { image, command, volumes: mounts(), environment: { VERSION: version, ...environment }, ...more };
}

/** Looks `upstream` up once, when it starts, and opens a connection for each request. */
export function nginx(upstream: string, more = {}) {
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path /tmp/${kind};`);
  const server = `upstream app { server ${upstream}; } server { listen 80; location / { proxy_set_header Connection close; proxy_pass http://app; } }`;
  const config = `daemon off; user root root; pid /tmp/pid; events {} http { access_log off; ${paths.join(" ")} ${server} }`;
  const command = `echo '${config}' > /tmp/nginx.conf; exec ${run("nginx").join(" ")} -e stderr -p /tmp -c /tmp/nginx.conf`;
  return { image, command: ["sh", "-c", command], stop_signal: "SIGQUIT", volumes: mounts(), ...more };
}

export function caddy(upstream: string, more = {}) {
  const command = [...run("caddy", ""), "reverse-proxy", "--from", ":80", "--to", upstream];
  return { image, command, volumes: [...mounts(), `${program("caddy")}:/caddy:ro`], ...more };
}

/** Follows the labels of the host's containers. `which` is one of the lab's programs. */
export function traefik(host: Pick<Host, "socketPath">, more = {}, which = "traefik") {
  const command = [
    ...run("traefik", ""),
    "--providers.docker",
    "--entrypoints.web.address=:80",
    "--global.checknewversion=false",
  ];
  const volumes = [...mounts(), `${program(which)}:/traefik:ro`, `${host.socketPath}:/var/run/docker.sock:ro`];
  return { image, command, volumes, ...more };
}

/** What Traefik's own image says of itself. */
export function traefikImage(version = "v3.4.0") {
  const said = Object.entries({ title: "Traefik", vendor: "Traefik Labs", version });
  return { labels: Object.fromEntries(said.map(([name, value]) => [`org.opencontainers.image.${name}`, value])) };
}

/** It has no label for a server's URL. */
export const traefik2 = (host: Pick<Host, "socketPath">, more = {}) =>
  traefik(host, { ...traefikImage("v2.11.2"), ...more }, "traefik-2");

export const routedByTraefik = { labels: { "traefik.http.routers.web.rule": "PathPrefix(`/`)" }, expose: ["80"] };

/** `idle` sends one request, and keeps its connection. `datagrams` and `flow` are UDP. */
type Kind = "kept-alive" | "idle" | "download" | "socket" | "silent socket" | "datagrams" | "flow";
export type Paths = Record<string, { url: string; kind?: Kind; rate?: number }>;
export type Seen = Record<
  string,
  { sent: number; failed: number; slowestMs: number; versions: string[]; clients: string[]; errors: string[] }
>;
type Spawn = (argv: string[]) => ReturnType<typeof start>;

export const fromNamespace = (spawn: Spawn, paths: Paths) =>
  spawn([process.execPath, join(here, "load.cjs"), JSON.stringify(paths)]);

/** From a container that is no part of any stack. */
export function fromContainer(host: Host, network: string, paths: Paths) {
  const options = [
    "--rm",
    "--network",
    network,
    "--label",
    "traefik.enable=false",
    ...mounts().map((one) => `-v${one}`),
  ];
  return host.spawn([
    program("docker"),
    "run",
    ...options,
    image,
    ...run("node"),
    "/lab/load.cjs",
    JSON.stringify(paths),
  ]);
}

/** Waits until each path of these clients has answered. */
export async function underLoad(...clients: ReturnType<typeof start>[]) {
  await Promise.all(clients.map((client) => untilReady(client, "A client", () => client.stdout.includes("ready"))));
  const reports = (client: (typeof clients)[number]) => client.stdout.match(/^\{.*\n/gm) ?? [];
  async function ask(signal: string): Promise<Seen> {
    const seen = await Promise.all(
      clients.map(async (client) => {
        const before = reports(client).length;
        client.kill(signal);
        if (signal === "SIGTERM") await client.exited;
        else await untilReady(client, "A client", () => reports(client).length > before);
        return JSON.parse(reports(client)[before] ?? client.output);
      }),
    );
    return Object.assign({}, ...seen);
  }
  return {
    /** What they have seen since they were last asked. */
    sinceLast: () => ask("SIGUSR2"),
    /** The same, once the requests that are under way have ended. */
    stop: () => ask("SIGTERM"),
  };
}

/** The paths on which requests failed, each with its errors. */
export function failures(seen: Seen) {
  const failing = Object.entries(seen).filter(([, { failed, sent }]) => failed > 0 || sent === 0);
  return Object.fromEntries(
    failing.map(([name, { failed, sent, errors }]) => [name, `${failed} of ${sent}: ${errors}`]),
  );
}

/** What a swap may have left on a host: rules in any of its namespaces, and containers of tugd's own. */
export async function leftBySwaps(host: Host) {
  const script = `for ns in /proc/1/ns/net /run/docker/netns/*; do
    nsenter --net=$ns sh -c 'iptables-save; ip6tables-save' 2>/dev/null; done | grep tugd-`;
  const format = "{{.Names}} {{.Image}}";
  const [rules, containers] = await Promise.all([
    runProgram(host.namespace.confined(["sh", "-c", script])),
    host.docker(["ps", "-a", "--format", format]),
  ]);
  const own = containers.split("\n").filter((line) => /tugd\.local|-spare/.test(line));
  return [...rules.stdout.split("\n").filter(Boolean), ...own];
}
