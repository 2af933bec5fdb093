// Nomad as the peer: a server and a client, in a lab host's namespaces and on its loopback alone.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { program } from "../lab/components.mjs";
import { image } from "../lab/engine.mjs";
import { tempDir } from "../lab/files.ts";
import { must, start, untilReady } from "../lab/process.mjs";
import { descendants, privateCopy } from "./processes.mjs";
import { SECRET } from "./scene.mjs";

const ADDRESS = "127.0.0.1";
const QUIET = {
  bind_addr: ADDRESS,
  advertise: { http: ADDRESS, rpc: ADDRESS, serf: ADDRESS },
  log_level: "WARN",
  disable_update_check: true,
  consul: { auto_advertise: false, server_auto_join: false, client_auto_join: false },
};
const SERVER = { server: { enabled: true, bootstrap_expect: 1 } };
/** Plain files stand in for the machine's cgroups, which the client would change. The engine confines its containers. */
const HIDE_CGROUPS = `
  mount -t tmpfs tmpfs /sys/fs/cgroup
  mkdir /sys/fs/cgroup/cpuset
  echo 0 > /sys/fs/cgroup/cpuset/cpuset.mems
  cat /sys/devices/system/cpu/online > /sys/fs/cgroup/cpuset/cpuset.cpus
  exec "$@"`;
const WITHOUT_CGROUPS = ["unshare", "--mount", "sh", "-ec", HIDE_CGROUPS, "sh"];

const clientOf = (host) => ({
  ports: { http: 5646 },
  client: {
    enabled: true,
    servers: [`${ADDRESS}:4647`],
    network_interface: "lo",
    cpu_total_compute: 10_000,
    options: { "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" },
  },
  plugin: [{ docker: [{ config: [{ endpoint: `unix://${host.socketPath}`, gc: [{ image: false }] }] }] }],
});

function startAgent(host, binary, settings) {
  const dir = tempDir();
  const config = join(dir, "nomad.json");
  writeFileSync(config, JSON.stringify({ ...QUIET, ...settings, data_dir: join(dir, "data") }));
  return start(host.namespace.confined([...WITHOUT_CGROUPS, binary, "agent", "-config", config]), { env: host.env });
}

function jobOf(name, networkMode) {
  const Config = { image, init: true, command: "sleep", args: ["86400"], network_mode: networkMode };
  const task = {
    Name: name,
    Driver: "docker",
    Config,
    Env: { PASSWORD: SECRET },
    Resources: { CPU: 20, MemoryMB: 32 },
  };
  return JSON.stringify({
    Job: { ID: name, TaskGroups: [{ Name: name, EphemeralDisk: { SizeMB: 150 }, Tasks: [task] }] },
  });
}

export async function startNomad(host) {
  const env = { ...host.env, CHECKPOINT_DISABLE: "1", NOMAD_ADDR: `http://${ADDRESS}:4646` };
  const nomad = (args, input) => must(host.namespace.inside([program("nomad"), ...args]), { env, input });
  startAgent(host, program("nomad"), SERVER);
  const client = startAgent(host, privateCopy(program("nomad")), clientOf(host));
  await untilReady(client, "Nomad", async () => {
    const [node] = JSON.parse(await host.get(`${env.NOMAD_ADDR}/v1/nodes`));
    return node.Status === "ready" && node.Drivers.docker.Healthy;
  });
  return {
    /** Submits a job of one container, which is named after it. */
    run: (name, networkMode = "none") => nomad(["job", "run", "-detach", "-json", "-"], jobOf(name, networkMode)),
    /** The client, and the log helpers that it runs for each container. */
    clientPids: () => descendants(client.pid),
  };
}
