import { randomUUID } from "node:crypto";
import { realpathSync } from "node:fs";
import { join } from "node:path";
import type { RunOptions } from "./cli.ts";
import { program } from "./components.mjs";
import { composeBinary } from "./compose.mjs";
import { goEnv } from "./engine.mjs";
import { writeFiles } from "./files.ts";
import { startHost } from "./host.ts";
import { nodeLibraries } from "./node-libraries.mjs";
import { run, succeeded, until } from "./process.mjs";
import { systemdArchive } from "./systemd-image.mjs";

export type SystemdHost = Awaited<ReturnType<typeof startSystemdHost>>;

const name = "systemd";
const boot = `
  umount -R /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup
  mount --bind /lab/boot_id /proc/sys/kernel/random/boot_id
  exec /lib/systemd/systemd`;

/**
 * A Debian with Node, Docker and Compose whose PID 1 is systemd. It is a container on a test host, and
 * shares that host's network, engine and /var/lib/tugd, so paths mean the same to tugd and to the engine.
 * With `node: false`, Node is only at /opt/node, where nothing looks for it.
 */
export async function startSystemdHost({ node = true } = {}) {
  // A newer engine sees its own Debian's /usr, which lacks the programs that are mounted below.
  const host = await startHost({ engine: "machine", ownVarLib: true, runc: true });
  const shared = join(host.dir, "shared");
  const newBootId = () => writeFiles(shared, { boot_id: `${randomUUID()}\n` });
  const volumes = [
    `${host.socketPath}:/run/docker.sock`,
    "/var/lib/docker:/var/lib/docker:ro",
    "/var/lib/tugd:/var/lib/tugd",
    `${shared}:/lab:ro`,
    `${realpathSync(process.execPath)}:${node ? "/usr/local/bin" : "/opt"}/node:ro`,
    ...nodeLibraries().map(({ name, path }) => `${path}:/usr/local/lib/${name}:ro`),
    `${realpathSync(program("docker"))}:/usr/local/bin/docker:ro`,
    `${composeBinary()}:/usr/local/lib/docker/cli-plugins/docker-compose:ro`,
  ];
  const flags = "-dt --cap-add SYS_ADMIN --cap-add SYS_PTRACE --cgroupns private --network host -e container=docker";
  const confinement =
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --tmpfs /run --tmpfs /run/lock";

  /** Runs a shell script as root on it. */
  const sh = (script: string, options?: RunOptions) =>
    run([program("docker"), "exec", "-i", name, "sh", "-c", script], { ...options, env: { ...host.env, ...goEnv() } });
  const shOk = async (script: string, options?: RunOptions): Promise<string> =>
    succeeded(await sh(script, options), script).stdout.trim();
  const booted = () =>
    until(async () => /running|degraded/.test((await sh("systemctl is-system-running --wait")).stdout));

  newBootId();
  await host.docker(["import", await systemdArchive(), name]);
  await host.docker([
    ...`run --name ${name} --stop-signal RTMIN+3 ${flags} ${confinement}`.split(" "),
    ...volumes.flatMap((volume) => ["-v", volume]),
    ...[name, "sh", "-ec", boot],
  ]);
  await booted();

  return {
    host,
    /** A folder that it sees as /lab. */
    shared,
    sh,
    shOk,
    property: (unit: string, property: string) => shOk(`systemctl show --value -p ${property} ${unit}`),
    /** Shuts down systemd and the engine, and starts both under a new boot id. A `powerCut` kills all of systemd's at once. */
    async reboot({ powerCut = false } = {}) {
      await host.docker(powerCut ? ["kill", name] : ["stop", "-t", "120", name]);
      await host.restartEngine();
      newBootId();
      await host.docker(["start", name]);
      await booted();
    },
  };
}
