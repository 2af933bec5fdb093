import { randomUUID } from "node:crypto";
import {
  chmodSync,
  copyFileSync,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { get } from "node:http";
import { basename, dirname, join } from "node:path";
import { signal } from "./cleanup.mjs";
import { findProgram, prefixOf, program, searchPath } from "./components.mjs";
import { startNamespace } from "./namespace.mjs";
import { must, start, untilReady } from "./process.mjs";
import { isTesting, track, trackedDir } from "./track.mjs";

export const image = "lab/busybox:1";
const HYBRID_CGROUPS = "/sys/fs/cgroup/unified/cgroup.controllers";

/** For Go programs, which spend a fifth of a short run on collecting garbage. The engine starts itself for each container. */
export const goEnv = () => (isTesting() ? { GOGC: "off", GOMEMLIMIT: "200MiB" } : {});

/** Has the engine start containers with crun, which takes a fraction of runc's CPU time. */
async function leanRuntime(namespace, debian) {
  const path = isTesting() && (debian ? "/usr/bin/crun" : findProgram("crun"));
  if (!path) return {};
  // crun refuses a machine that has controllers in both versions of cgroups. The engine uses only the first then.
  if (existsSync(HYBRID_CGROUPS)) await must(namespace.confined(["umount", dirname(HYBRID_CGROUPS)]));
  return { runtimes: { crun: { path } }, "default-runtime": "crun" };
}

/** The folder of the Debian that holds this version, or nothing if it is the machine's own engine. */
function debianOf(version) {
  const name = `dockerd-${version}`;
  return version !== "machine" && program(name).startsWith(prefixOf(name)) ? prefixOf(name) : undefined;
}

const bind = (namespace, source, target) => must(namespace.confined(["mount", "--bind", source, target]));

/** Under `userns`, the user and group id that a container's root has on the host. */
export const remappedRoot = 200_000;

async function remapUsers(namespace, dir, dataDir) {
  writeFileSync(join(dir, "subordinate-ids"), `daemon:${remappedRoot}:65536\n`);
  for (const file of ["/etc/subuid", "/etc/subgid"]) await bind(namespace, join(dir, "subordinate-ids"), file);
  chmodSync(dataDir, 0o711);
  return { "userns-remap": "daemon" };
}

export function ping(socketPath) {
  return new Promise((resolve) => {
    const request = get({ socketPath, path: "/_ping", agent: false }, (reply) => {
      resolve(reply.resume().statusCode === 200);
    });
    request.on("error", () => resolve(false));
  });
}

/**
 * A private Docker engine in its own namespaces. It touches neither the machine's engine nor its firewall.
 * `engine` is "20.10", "26", "28", or "machine" for whichever is installed. `store` is "classic" or "containerd".
 * `userns` turns on userns-remap, which the containerd store does not support.
 * `daemon` adds to its daemon.json. With `ownVarLib` it sees an empty /var/lib and keeps its data there.
 * With `runc` it keeps its usual runtime in tests too.
 */
export async function startEngine({
  engine: version = "28",
  userns = false,
  store = version === "28" && !userns ? "containerd" : "classic",
  daemon: settings = {},
  ownVarLib = false,
  runc = userns,
} = {}) {
  const debian = debianOf(version);
  const { dir, remove } = trackedDir();
  const data = trackedDir({ busy: true });
  const removeCgroups = track({ cgroup: basename(dir) });
  const namespace = await startNamespace();
  const socketPath = join(dir, "docker.sock");
  if (ownVarLib) await bind(namespace, data.dir, "/var/lib");
  for (const path of debian ? ["/etc/alternatives", "/usr"] : []) await bind(namespace, join(debian, path), path);
  const config = {
    "data-root": ownVarLib ? "/var/lib/docker" : data.dir,
    "exec-root": "/run/docker",
    pidfile: "/run/docker.pid",
    hosts: [`unix://${socketPath}`],
    "cgroup-parent": `/${basename(dir)}`,
    "exec-opts": ["native.cgroupdriver=cgroupfs"],
    ...(runc ? {} : await leanRuntime(namespace, debian)),
    ...(userns && (await remapUsers(namespace, dir, data.dir))),
    ...(version !== "machine" && { features: { "containerd-snapshotter": store === "containerd" } }),
    ...settings,
  };
  writeFileSync(join(dir, "daemon.json"), JSON.stringify(config));
  const argv = namespace.confined(["dockerd", "--config-file", join(dir, "daemon.json")]);
  // Engine 20.10 can deadlock when containers leave one network in parallel. One thread leaves it less room to.
  const env = { PATH: debian ? "/usr/sbin:/usr/bin" : searchPath().join(":"), GOMAXPROCS: "1", ...goEnv() };
  let daemon;

  const engine = {
    version,
    store,
    dir,
    socketPath,
    namespace,
    async startEngine() {
      for (const stale of ["docker.pid", "docker/containerd/containerd.pid"]) {
        rmSync(`/proc/${namespace.pid}/root/run/${stale}`, { force: true });
      }
      daemon = start(argv, { env });
      await untilReady(daemon, "The Docker engine", () => ping(socketPath));
    },
    /** SIGTERM stops the containers too, as a shutdown does; SIGKILL is a crash of the engine alone. */
    async stopEngine(name = "SIGTERM") {
      if (!daemon.running) return;
      signal(Number(readFileSync(`/proc/${daemon.pid}/task/${daemon.pid}/children`, "utf8")), name);
      await daemon.exited;
    },
    async restartEngine(name) {
      await engine.stopEngine(name);
      await engine.startEngine();
    },
    async stop() {
      await namespace.stop();
      await removeCgroups();
      await data.remove();
      await remove();
    },
  };
  await engine.startEngine();
  return engine;
}

/** The files of an image that has nothing but busybox. */
export async function busyboxRoot(root) {
  for (const folder of ["bin", "etc", "tmp", "root"]) mkdirSync(join(root, folder), { recursive: true, mode: 0o755 });
  copyFileSync(program("busybox"), join(root, "bin/busybox"));
  for (const applet of (await must([program("busybox"), "--list"])).split("\n")) {
    if (applet !== "busybox") symlinkSync("busybox", join(root, "bin", applet));
  }
  writeFileSync(join(root, "etc/passwd"), "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
  writeFileSync(join(root, "etc/group"), "root:x:0:\nnogroup:x:65534:\n");
}

let busyboxTar;
const BLANK_ID = "no id has been given to this layer.\n";

async function packBusybox() {
  const { dir, remove } = trackedDir({ busy: true });
  const root = join(dir, "root");
  await busyboxRoot(root);
  writeFileSync(join(root, "etc/layer-id"), BLANK_ID);
  const archive = join(dir, "image.tar");
  await must(["sh", "-ec", 'chmod -R a+rX . && chmod 1777 tmp && tar --owner=0 --group=0 -cf "$0" .', archive], {
    cwd: root,
  });
  const bytes = readFileSync(archive);
  await remove();
  return bytes;
}

/** The layer of an image of the machine's static busybox, so that no registry is needed. No two hosts have the same. */
export async function busyboxLayer() {
  busyboxTar ??= packBusybox();
  const layer = Buffer.from(await busyboxTar);
  layer.write(randomUUID(), layer.indexOf(BLANK_ID));
  return layer;
}

/** Makes that image with the `docker` command, on whichever engine `env` leads to. Gives its id. */
export async function importBusybox(env, name = image) {
  return must([program("docker"), "import", "--change", 'CMD ["sh"]', "-", name], { env, input: await busyboxLayer() });
}
